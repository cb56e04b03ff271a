-- The step for a light client: one that uses so little of its limit that the other region need not
-- know. It returns nothing once the client is no longer light, and the caller then opens a queue.
-- step.lua describes `terms`; `load` gives a chunk by its number.

return function(key, stored, capacity, period, terms, need, amount, at, load)
  local APPLY, RESET, BUCKET, SHARES = 2, 4, 1, 8
  -- Below this part of its limit, a client is light.
  local LIGHT, SHORT_LIGHT = 1 / 20, 1 / 4

  local verb, algorithm, peer_down, short, interval, limit = struct.unpack('<BBBBdd', ARGV[2], terms + 1)
  if verb == APPLY or verb == RESET and at then return end
  local light = short == 1 and SHORT_LIGHT or LIGHT
  local own_capacity, own_interval = capacity, interval
  if short == 1 and peer_down == 0 then
    own_capacity, own_interval = load(SHARES).half(algorithm == BUCKET, capacity, interval, need)
  end
  local change, remaining, wait, reset, value, ttl, lag =
    load(algorithm)(key, stored, own_capacity, period, own_interval, need, amount, at)
  -- A bucket's level says little of a client's rate, since it drains. So the client is light only
  -- while its requests are far apart, and its key is kept long enough to see the next one.
  local is_frequent = lag and stored and lag > change * interval * (1 - 1 / light)
  local is_little = own_capacity - remaining < limit * light and change < limit * light
  if change <= 0 or is_little and not is_frequent then
    return change, remaining, wait, reset, value, ttl and lag and ttl / light or ttl
  end
end
