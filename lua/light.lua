-- The step of a counter that two regions share, for a client with no outbox. It returns nothing if
-- the client has to have one now. region.lua describes `terms`; `load` gives a chunk by its number.

return function(key, stored, capacity, period, terms, need, amount, at, load)
  local LEARN, RESET, BUCKET, SHARES = 2, 4, 1, 8
  -- Below this part of its limit, a client is light.
  local LIGHT, SHORT_LIGHT = 1 / 20, 1 / 4

  local verb, algorithm, alone, short, interval, limit = struct.unpack('<BBBBdd', ARGV[2], terms + 1)
  if verb == LEARN or verb == RESET and at then return end
  local light = short == 1 and SHORT_LIGHT or LIGHT
  local own_capacity, own_interval = capacity, interval
  if short == 1 and alone == 0 then
    own_capacity, own_interval = load(SHARES).half(algorithm == BUCKET, capacity, interval, need)
  end
  local change, remaining, wait, reset, value, life, lag =
    load(algorithm)(key, stored, own_capacity, period, own_interval, need, amount, at)
  -- A bucket forgets as it drains, so its client is light only while requests are far apart, and
  -- its key is kept long enough to tell.
  local is_frequent = lag and stored and lag > change * interval * (1 - 1 / light)
  local is_little = own_capacity - remaining < limit * light and change < limit * light
  if change <= 0 or is_little and not is_frequent then
    return change, remaining, wait, reset, value, life and lag and life / light or life
  end
end
