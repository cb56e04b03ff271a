-- Runs a batch of calls, each a few ops on one subject's counters; the twin of src/store/memory.rs.
--
-- KEYS     one counter for each op. If any is shared between regions, then one more for each op:
--          its outbox, or else its counter again
-- ARGV[1]  the ops, little-endian. Three bytes: how many ops of the call are left, this one
--          included; the action; the algorithm. Five doubles: capacity, period, interval, the
--          amount, and a take's need or an adjustment's time.
-- ARGV[2]  the terms of region.lua
-- ARGV[3]  in tests, the time
-- Reply    the time, then for each op: 1 if it was over, and what it was granted, what remains,
--          the wait and the reset. All are doubles but the first of each op, which is a byte.
--          Then the notes of region.lua.

local ENFORCED, COUNT_REFUSED, SHADOW, ADJUST = 1, 2, 3, 4
local OP_BYTES, REHEARSAL = 43, 8

local ops = ARGV[1]
local count = #ops / OP_BYTES
local reply, last, refused = { struct.pack('<d', now), false }, 0, false

-- Most checks find their client idle, and idle clients of one limit all get the same answer. So a
-- lone take's is worked out once a batch: the reading, value, life and note, by the op's bytes.
local for_idle = count > 1 and {}

for index = 1, count do
  local key, position = KEYS[index], (index - 1) * OP_BYTES + 1
  local is_idle = for_idle and index > last and not read[index] and not written[key]
    and not (notes and (read[count + index] or written[KEYS[count + index]]))
  local op = is_idle and string.sub(ops, position, index * OP_BYTES)
  local known = op and for_idle[op]
  if notes then notes[index] = known and known[4] or '' end
  if known then
    redis.call('SET', key, known[2], 'PX', known[3])
    reply[index + 1], written[key] = known[1], known[2]
  else
    local left, action, algorithm, capacity, period, interval, amount, need =
      struct.unpack('<BBBddddd', ops, position)
    -- A lone take needs no rehearsal: it changes nothing unless it fits.
    local is_lone = index > last and left == 1 and (action == ENFORCED or action == SHADOW)
    if index > last then
      last = index + left - 1
      refused = not is_lone and step_for(REHEARSAL)(index, last, position)
    end

    local stored, step = stored_at(index), step_for(algorithm)
    if action >= ADJUST then need = 0 end
    if action >= ADJUST or refused then amount = 0 end
    local granted, remaining, wait, reset, value, life =
      step(key, stored, capacity, period, interval, need, amount, nil, index)
    local over = granted == 0 and need > remaining
    if refused and action == COUNT_REFUSED then
      granted, remaining, wait, reset, value, life =
        step(key, stored, capacity, period, interval, need, need, now, index)
    end
    if value then write(key, value, life) end
    if need > capacity then wait = period end
    reply[index + 1] = struct.pack('<Bdddd', over and 1 or 0, granted, remaining, wait, reset)
    if op and is_lone and type(value) == 'string' then
      for_idle[op] = { reply[index + 1], value, millis(life), notes and notes[index] }
    end
  end
end
if notes then reply[count + 2] = table.concat(notes) end
return table.concat(reply)
