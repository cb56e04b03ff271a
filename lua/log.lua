-- sliding_log; the twin of src/algorithm/log.rs.
--
-- Stored: a sorted set, so that a step takes logarithmic time whatever the limit. Each member is
-- two doubles, when it leaves the window and its count, scored by the first. One more member,
-- `total`, is scored by their sum, negated so that it sorts before them.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local min, max = math.min, math.max
local format = string.format

-- No count grows beyond this, whatever is added.
local MOST = 2e13

-- Entries are read this many at a time, so that a long log never holds Redis up.
local PAGE = 256

local function whole(number)
  return format('%d', number)
end

local function page_after(key, time, size)
  return call('ZRANGEBYSCORE', key, '(' .. whole(time), '+inf', 'LIMIT', '0', whole(size))
end

-- When `excess` will have left, and how much of it the stored entries cannot account for.
local function gone_at(key, excess)
  local time = now
  while excess > 0 do
    local page = page_after(key, time, min(excess, PAGE))
    if #page == 0 then break end
    for _, member in ipairs(page) do
      local leaves, count = unpack_from('<dd', member)
      time, excess = leaves, excess - count
      if excess <= 0 then break end
    end
  end
  return time, excess
end

-- Drops entries that have left: one page, and more only while the total is above `enough`.
-- So after a long pause `remaining` can read low, but no decision changes.
local function sweep(key, total, enough)
  repeat
    local page = call('ZRANGEBYSCORE', key, '(0', whole(now), 'LIMIT', '0', whole(PAGE))
    if #page == 0 then break end
    for _, member in ipairs(page) do total = total - select(2, unpack_from('<dd', member)) end
    call('ZADD', key, whole(-total), 'total')
    call('ZREM', key, unpack(page))
  until #page < PAGE or total <= enough
  return total
end

return function(key, _, limit, period, _, need, amount, at)
  local total = -(call('ZSCORE', key, 'total') or 0)
  if total > 0 then total = sweep(key, total, limit - max(need, amount)) end

  local change = change_for(max(limit - total, 0), need, amount, at)
  local leaves = (at and min(at, now) or now) + period
  local moved, write = 0, nil
  if change ~= 0 and leaves > now then
    local score = whole(leaves)
    local old = total > 0 and call('ZRANGEBYSCORE', key, score, score)[1]
    local count = old and select(2, unpack_from('<dd', old)) or 0
    moved = max(min(change, MOST - total), -count)
    total, count = total + moved, count + moved
    write = moved ~= 0 and function()
      call('ZADD', key, whole(-total), 'total', score, pack('<dd', leaves, count))
      call('PEXPIRE', key, millis(period))
      if old then call('ZREM', key, old, pack('<dd', leaves, 0)) end
    end or nil
  end

  -- The entry being added is not stored yet, and is the last to leave of those that a take sees.
  local function until_gone(excess)
    local time, unaccounted = gone_at(key, excess)
    return (unaccounted > 0 and leaves or time) - now
  end
  local remaining = max(limit - total, 0)
  local wait = need > remaining and until_gone(total + need - limit) or 0
  local reset = total == 0 and 0 or total == moved and leaves - now or until_gone(1)
  return change, remaining, wait, reset, write
end
