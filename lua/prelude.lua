-- What every part of the limiter's script shares. src/store/redis/script/mod.rs joins the parts in
-- this order: prelude, shortcut, steps, the algorithms, validate, single_op, two_takes, batch, region/,
-- calls. The last of them describes the keys, the arguments and the reply.
--
-- Each closure, table and captured local costs about 0.1 microseconds on every run, and each call to
-- `math` half that. That is why the commonest paths avoid them.

local OP_BYTES, MALFORMED = 43, 'ERR malformed call to the limiter'

-- Tests pass the time in. Their keys must then outlast the test, whose clock Redis does not share.
local now
if ARGV[3] then
  now = tonumber(ARGV[3])
  if not (now and now >= 0 and now <= 2 ^ 53) then return redis.error_reply(MALFORMED) end
else
  local time = redis.call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- Formatted here because some versions of Redis would write a large number with an exponent.
local function millis(ttl)
  return string.format('%d', ttl / 1000 + (ARGV[3] and 60000 or 1))
end

local packed_ops = ARGV[1] or ''

-- The value of each key, once some part has read them all.
local read
