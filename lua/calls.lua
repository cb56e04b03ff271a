-- Runs a batch of calls, each a few ops on one subject's counters; the twin of src/store/memory.rs.
--
-- KEYS     one counter for each op. If any is shared between regions, then one more for each op:
--          its outbox, or else its counter again
-- ARGV[1]  the ops, little-endian. Three bytes: how many ops of the call are left, this one
--          included; the action; the algorithm. Five doubles: capacity, period, interval, the
--          amount, and a take's need or an adjustment's time.
-- ARGV[2]  the terms of region.lua, if there are any
-- ARGV[3]  in tests, the time
-- Reply    for each op: the time, 1 if it was over, what it was granted, what remains, the wait and
--          the reset. All are doubles but the second, a byte. Then the notes of region.lua.

local reply = {}

-- Runs an op and the rest of its call. A take is written only once those after it are known to fit.
-- Returns whether the call is refused, its last index, and what this op wrote.
local function run(index, refused)
  local COUNT_REFUSED, SHADOW, ADJUST, RESET = 2, 3, 4, 5
  local left, action, algorithm, capacity, period, interval, amount, need =
    struct.unpack('<BBBddddd', ops[index])
  local key, step, is_take = KEYS[index], step_for(algorithm), action < ADJUST
  if notes then notes[index] = '' end
  if action == RESET then
    write(key, false)
  elseif action == ADJUST then
    local _, _, _, _, value, life =
      step(key, stored_at(index), capacity, period, interval, 0, amount, need, index)
    if value then write(key, value, life) end
  end
  -- A look may be on terms that are not the client's, so it leaves no trace.
  local is_look = action == SHADOW and amount == 0 and need > 0
  if not is_take then need = 0 end
  if not is_take or refused then amount = 0 end

  local stored = stored_at(index)
  local granted, remaining, wait, reset, value, life =
    step(key, stored, capacity, period, interval, need, amount, nil, index)
  local over = granted == 0 and need > remaining
  refused = refused or over and action ~= SHADOW
  if is_take and left > 1 then refused = run(index + 1, refused) end
  if refused and action == COUNT_REFUSED then
    granted, remaining, wait, reset, value, life =
      step(key, stored, capacity, period, interval, need, need, now, index)
  elseif refused and granted > 0 then
    granted, remaining, wait, reset, value, life =
      step(key, stored, capacity, period, interval, need, 0, nil, index)
  elseif is_look then
    value = nil
  end
  if value then write(key, value, life) end
  reply[index] = struct.pack('<dBdddd', now, over and 1 or 0, granted, remaining, wait, reset)
  if not is_take and left > 1 then refused = run(index + 1, refused) end
  return refused, index + left - 1, value, life
end

-- Most checks find their client idle, and idle clients of one limit all get the same answer. So a
-- lone take's is worked out once a batch: the reading, value, life and note, by the op's bytes.
local for_idle = count > 1 and count > string.byte(ops[1]) and {}

local index = 1
while index <= count do
  local key = KEYS[index]
  local is_idle = for_idle and not read[index] and not written[key]
    and not (notes and (read[count + index] or written[KEYS[count + index]]))
  local op = is_idle and ops[index]
  local known = op and for_idle[op]
  if known then
    redis.call('SET', key, known[2], 'PX', known[3])
    reply[index], written[key] = known[1], known[2]
    if notes then notes[index] = known[4] end
    index = index + 1
  else
    local _, last, value, life = run(index, false)
    if op and last == index and type(value) == 'string' then
      for_idle[op] = { reply[index], value, millis(life), notes and notes[index] }
    end
    index = last + 1
  end
end
if notes then reply[count + 1] = table.concat(notes) end
return table.concat(reply)
