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
-- Every call to the script pays for each closure, table and captured local that it creates, and on
-- a cluster most calls carry one check. So the commonest paths spell out `math.floor` and the like.

-- Tests pass the time in. Their keys must then outlast the test, whose clock Redis does not share.
local now, grace = tonumber(ARGV[3]), 60000
if not now then
  local time = redis.call('TIME')
  now, grace = time[1] * 1e6 + time[2], 0
end

-- Formatted here because some versions of Redis would write a large number with an exponent.
local function millis(life)
  return string.format('%d', life / 1000 + 1 + grace)
end

-- How much a step changes its counter by, given the room there is.
local function change_for(room, need, amount, at)
  if at then return amount end
  if need > room then return 0 end
  return amount < room and amount or room
end

-- One read serves the whole batch. `written` holds what the batch has changed since: the new
-- value, or true where only Redis knows it.
local read, written = redis.call('MGET', unpack(KEYS)), {}

local function stored_at(index)
  local value = written[KEYS[index]]
  if value == true then return redis.call('MGET', KEYS[index])[1] end
  return value or read[index]
end

-- Keeps a step's value. False deletes the key.
local function write(key, value, life)
  if type(value) == 'string' then
    redis.call('SET', key, value, 'PX', millis(life))
    written[key] = value
  else
    written[key] = true
    if value then value() else redis.call('DEL', key) end
  end
end

-- What region.lua adds to the reply.
local notes = ARGV[2] ~= '' and {}

-- Defined by script.rs, with a branch for each chunk.
local run_chunk
local steps = {}

local function step_for(chunk)
  local step = steps[chunk]
  if not step then
    step = run_chunk(chunk)
    steps[chunk] = step
  end
  return step
end
