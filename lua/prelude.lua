-- What every part of the limiter's script shares. src/store/redis/script/mod.rs joins the parts in
-- this order: prelude, the algorithms, validate, single_op, batch, region/, calls. The last of them
-- describes the keys, the arguments and the reply.
--
-- Each algorithm is a chunk (a numbered branch, run only when an op needs it) that returns one function:
--
--   step(key, stored, capacity, period, interval, need, amount, at, index)
--     -> change, remaining, wait, reset, value, ttl
--
-- Without `at`, it takes as much as there is room for, up to `amount`, or nothing if `need` does not
-- fit. With `at`, it adds `amount` whatever the limit, as usage of that time. It writes nothing
-- itself: `value` is the string to store for `ttl` microseconds, or a function that does the
-- writing, or nil if nothing changed. Times are whole microseconds below 2^53, so they are exact.
-- `index` is the op's place in the batch.
--
-- Each closure, table and captured local costs about 0.1 microseconds on every run, and each call to
-- `math` half that. That is why the commonest paths avoid them.

local OP_BYTES = 43

-- Tests pass the time in. Their keys must then outlast the test, whose clock Redis does not share.
local now = ARGV[3] and tonumber(ARGV[3])
if not ARGV[3] then
  local time = redis.call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- Formatted here because some versions of Redis would write a large number with an exponent.
local function millis(ttl)
  return string.format('%d', ttl / 1000 + (ARGV[3] and 60000 or 1))
end

-- How much a step changes its counter by, given the room there is.
local function change_for(room, need, amount, at)
  if at then return amount end
  if need > room then return 0 end
  return amount < room and amount or room
end

-- Defined by script.rs, with a branch for each chunk that needs nothing of batch.lua.
local load_algorithm
