-- What the ops of a batch share: its reads, its writes and the chunks that it has run.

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
local notes = ARGV[2] and ARGV[2] ~= '' and {}

-- Defined by script.rs, with a branch for each of the other chunks.
local load_regional
local steps = {}

local function step_for(chunk)
  local step = steps[chunk]
  if not step then
    step = load_algorithm(chunk) or load_regional(chunk)
    steps[chunk] = step
  end
  return step
end
