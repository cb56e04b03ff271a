-- The first pass over a call that is more than a lone take; the twin of `prepare` in
-- src/store/memory.rs. It runs the adjustments and resets, and says whether a take refuses the call.

local SHADOW, ADJUST, RESET = 3, 4, 5

return function(first, last, position)
  local refused = false
  for index = first, last do
    local _, action, algorithm, capacity, period, interval, amount, need_or_at
    _, action, algorithm, capacity, period, interval, amount, need_or_at, position =
      struct.unpack('<BBBddddd', ARGV[1], position)
    local key, step = KEYS[index], step_for(algorithm)
    if action == RESET then
      write(key, false)
    elseif action == ADJUST then
      local _, _, _, _, value, life =
        step(key, stored_at(index), capacity, period, interval, 0, amount, need_or_at, index)
      if value then write(key, value, life) end
    elseif action ~= SHADOW then
      local _, room = step(key, stored_at(index), capacity, period, interval, need_or_at, 0, nil, index)
      refused = refused or need_or_at > room
    end
  end
  return refused
end
