-- What every part of the limiter's script shares. The parts are joined in
-- src/store/redis/script.rs, and calls.lua, the last, describes the keys, arguments and reply.
--
-- Each algorithm is a chunk that returns one function, and is only run when a call needs it:
--
--   step(key, stored, capacity, period, interval, need, amount, at, index)
--     -> change, remaining, wait, reset, value, life
--
-- It takes up to `amount` if `need` fits. With `at` it adds `amount` whatever the limit, as usage
-- of that time. It writes nothing: `value` is the string to keep for `life` microseconds, or a
-- function that does the writing, or nil if nothing changed. Times are in microseconds and are
-- whole numbers below 2^53, so they are exact. `index` is the op's place in the batch.
--
-- Every run pays about 0.1 microseconds for each closure, table and captured local that it creates,
-- and half that for each call to `math`. So the commonest paths go without.

local OP_BYTES = 43

-- Tests pass the time in. Their keys must then outlast the test, whose clock Redis does not share.
local now = ARGV[3] and tonumber(ARGV[3])
if not ARGV[3] then
  local time = redis.call('TIME')
  now = time[1] * 1e6 + time[2]
end

-- Formatted here because some versions of Redis would write a large number with an exponent.
local function millis(life)
  return string.format('%d', life / 1000 + (ARGV[3] and 60000 or 1))
end

-- How much a step changes its counter by, given the room there is.
local function change_for(room, need, amount, at)
  if at then return amount end
  if need > room then return 0 end
  return amount < room and amount or room
end

-- Defined by script.rs, with a branch for each chunk that needs nothing of batch.lua.
local load_algorithm
