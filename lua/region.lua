-- A counter that two regions share: a step that wraps the algorithm's own. Most clients cost only
-- light.lua. The rest have an outbox, and go on to exchange.lua.
--
-- `terms` is an offset into ARGV[2]. There are four bytes there: the verb, the algorithm, 1 if the
-- peer is declared down, and 1 if the period is too short for an exchange; and three doubles: the
-- algorithm's own interval, the limit, and an entry's number. Each op leaves a note for the reply: a
-- byte for the caller's duty, a byte that counts entries, and the entries.

return function(key, stored, capacity, period, terms, need, amount, at, index)
  local RESET, BUCKET, LIGHT, EXCHANGE = 4, 1, 7, 11
  local box_index = #KEYS / 2 + index
  local stored_box = stored_at(box_index)
  notes[index] = '\0\0'

  if not stored_box then
    local change, remaining, wait, reset, value, life =
      step_for(LIGHT)(key, stored, capacity, period, terms, need, amount, at, step_for)
    if change then return change, remaining, wait, reset, value, life end
  end

  local verb, algorithm, alone, short, interval, limit, number =
    struct.unpack('<BBBBddd', ARGV[2], terms + 1)
  if verb == RESET and at then
    return 0, 0, 0, 0, function() write(key, false) write(KEYS[box_index], false) end
  end
  return step_for(EXCHANGE)({
    step = step_for(algorithm), key = key, stored = stored,
    box_key = KEYS[box_index], stored_box = stored_box,
    capacity = capacity, period = period, interval = interval, limit = limit,
    verb = verb, need = need, amount = amount, at = at, number = number, index = index,
    is_bucket = algorithm == BUCKET, is_short = short == 1, is_alone = alone == 1,
  })
end
