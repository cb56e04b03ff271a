-- Runs a batch of calls, each a few ops on one subject's counters; the twin of src/store/memory.rs.
--
-- KEYS     one counter for each op, then the outboxes of region.lua
-- ARGV[1]  the ops, little-endian. Three bytes: how many ops of the call are left, this one
--          included; the action; the algorithm. Five doubles: capacity, period, interval, the
--          amount, and a take's need or an adjustment's time.
-- ARGV[2]  the terms of region.lua
-- ARGV[3]  in tests, the time
-- Reply    the time, then for each op: 1 if it was over, and what it was granted, what remains,
--          the wait and the reset. All are doubles but the first of each op, which is a byte.
--          Then the notes of region.lua.

local ENFORCED, COUNT_REFUSED, SHADOW, ADJUST, RESET = 1, 2, 3, 4, 5
local OP, OP_BYTES, ops = '<BBBddddd', 43, ARGV[1]

-- Runs the call's adjustments and resets, and says whether one of its takes refuses it.
local function prepare(index, last, position)
  local refused = false
  for op = index, last do
    local _, action, algorithm, capacity, period, interval, amount, need_or_at
    _, action, algorithm, capacity, period, interval, amount, need_or_at, position =
      unpack_from(OP, ops, position)
    local key, step = KEYS[op], steps[algorithm] or step_for(algorithm)
    if action == RESET then
      write(key, false)
    elseif action == ADJUST then
      local _, _, _, _, value, life =
        step(key, stored_at(op), capacity, period, interval, 0, amount, need_or_at)
      if value then write(key, value, life) end
    elseif action ~= SHADOW then
      local _, room = step(key, stored_at(op), capacity, period, interval, need_or_at, 0)
      refused = refused or need_or_at > room
    end
  end
  return refused
end

local reply, position, last, refused = { pack('<d', now) }, 1, 0, false
for index = 1, #ops / OP_BYTES do
  local left, action, algorithm, capacity, period, interval, amount, need, next_position =
    unpack_from(OP, ops, position)
  if index > last then
    last = index + left - 1
    -- A lone take needs no rehearsal: it changes nothing unless it fits.
    refused = (left > 1 or action ~= ENFORCED and action ~= SHADOW) and prepare(index, last, position)
  end
  position = next_position

  local key, step = KEYS[index], steps[algorithm] or step_for(algorithm)
  local current = stored_at(index)
  if action >= ADJUST then need = 0 end
  if action >= ADJUST or refused then amount = 0 end
  local granted, remaining, wait, reset, value, life =
    step(key, current, capacity, period, interval, need, amount)
  local over = granted == 0 and need > remaining
  if refused and action == COUNT_REFUSED then
    granted, remaining, wait, reset, value, life =
      step(key, current, capacity, period, interval, need, need, now)
  end
  if value then write(key, value, life) end
  if need > capacity then wait = period end
  reply[index + 1] = pack('<Bdddd', over and 1 or 0, granted, remaining, wait, reset)
end
return table.concat(reply) .. table.concat(notes)
