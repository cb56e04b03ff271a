-- gcra and leaky_bucket; the twin of src/algorithm/bucket.rs.
--
-- Stored: the time at which the bucket is full, in nanoseconds, as a decimal integer. A bucket over
-- half empty adds a space and the interval that the time was reckoned with.
-- Such a time is too large for a double, so its seconds and nanoseconds are handled apart.
-- The step also returns how long the bucket needed to fill before it; negative if it was full.

return function(key, stored, burst, period, interval, need, amount, at)
  local DEBT_PERIODS, DEEPEST = 10, 90 * 86400 * 1e9
  local now_nanos, now_seconds = now % 1e6 * 1000, (now - now % 1e6) / 1e6
  local depth = burst * interval
  local was, lag, old_interval = 0, 0, nil
  if stored then
    local full_at = stored
    local space = string.find(stored, ' ', 1, true)
    if space then
      full_at, old_interval = string.sub(stored, 1, space - 1), tonumber(string.sub(stored, space + 1))
    end
    was = (string.sub(full_at, 1, -10) - now_seconds) * 1e9 + (string.sub(full_at, -9) - now_nanos)
    if was > 0 then lag = was end
  end

  -- If the rate has been raised, what the client owes is rescaled to the new interval. A value with no
  -- interval was at most half empty, so it is read as no more than that.
  local changed = false
  if old_interval and old_interval > interval then
    lag, changed = math.ceil(lag / old_interval * interval), true
  elseif not old_interval and lag > depth / 2 then
    lag, changed = math.floor(depth / 2), true
  end

  local room = lag == 0 and burst or lag < depth and math.floor((depth - lag) / interval) or 0
  local change = change_for(room, need, amount, at)
  local remaining = room
  if not at then
    lag, remaining, changed = lag + change * interval, room - change, changed or change > 0
  elseif change < 0 or change > 0 and at + period > now then
    lag = math.max(math.min(lag + change * interval, depth + DEBT_PERIODS * period * 1000, DEEPEST), 0)
    remaining, changed = math.max(math.floor((depth - lag) / interval), 0), true
  end

  local wait = need > remaining and math.ceil((lag + need * interval - depth) / 1000) or 0
  local reset = math.ceil(lag / 1000)
  local value
  if changed and was > 0 and not old_interval and lag <= depth / 2 and change * change > 1 then
    -- A tally's sync moves the time by many intervals, and leaves the integer in place.
    value = function()
      redis.call('INCRBY', key, string.format('%d', lag - was))
      redis.call('PEXPIRE', key, millis(reset))
    end
  elseif changed then
    local nanos = now_nanos + lag
    value = string.format('%d%09d', now_seconds + (nanos - nanos % 1e9) / 1e9, nanos % 1e9)
    if lag > depth / 2 then value = string.format('%s %d', value, interval) end
  end
  return change, remaining, wait, reset, value, reset, was
end
