-- A counter that two regions share: a step that wraps the algorithm's own. Most clients are light,
-- and cost only this file. The rest have an outbox, and go on to exchange.lua.
--
-- `terms` is an offset into ARGV[2]. There are three bytes there: the verb, the algorithm, and 1 if
-- the peer is declared down; and three doubles: the algorithm's own interval, the limit, and an
-- entry's number. Each op leaves a note for the reply: a byte for the caller's duty, a byte that
-- counts entries, and the entries.

return function(key, stored, capacity, period, terms, need, amount, at, index)
  local LEARN, RESET, BUCKET, SHARES, EXCHANGE = 2, 4, 1, 9, 10
  local EMPTY_NOTE = '\0\0'
  -- A shorter period is over before an exchange is, so each region enforces its share instead.
  local SHORTEST_EXCHANGED = 30e6
  -- Below this part of its limit, a client is light.
  local LIGHT, SHORT_LIGHT = 1 / 20, 1 / 4

  local verb, algorithm, alone, interval, limit, number = struct.unpack('<BBBddd', ARGV[2], terms + 1)
  local step, box_index = step_for(algorithm), #KEYS / 2 + index
  local stored_box, is_short = stored_at(box_index), period < SHORTEST_EXCHANGED
  notes[index] = EMPTY_NOTE

  if verb == RESET and at then
    return 0, 0, 0, 0, function() write(key, false) write(KEYS[box_index], false) end
  end

  if not stored_box and verb ~= LEARN then
    local light = is_short and SHORT_LIGHT or LIGHT
    local own_capacity, own_interval = capacity, interval
    if is_short and alone == 0 then
      own_capacity, own_interval = step_for(SHARES).half(algorithm == BUCKET, capacity, interval, need)
    end
    local change, remaining, wait, reset, value, life, lag =
      step(key, stored, own_capacity, period, own_interval, need, amount, at)
    -- A bucket forgets as it drains, so its client is light only while requests are far apart, and
    -- its key is kept long enough to tell.
    local is_frequent = lag and stored and lag > change * interval * (1 - 1 / light)
    local is_little = own_capacity - remaining < limit * light and change < limit * light
    if change <= 0 or is_little and not is_frequent then
      return change, remaining, wait, reset, value, life and lag and life / light or life
    end
  end

  return step_for(EXCHANGE)({
    step = step, key = key, stored = stored, box_key = KEYS[box_index], stored_box = stored_box,
    capacity = capacity, period = period, interval = interval, limit = limit,
    verb = verb, need = need, amount = amount, at = at, number = number, index = index,
    is_bucket = algorithm == BUCKET, is_short = is_short, is_alone = alone == 1,
  })
end
