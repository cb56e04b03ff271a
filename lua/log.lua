-- sliding_log; the twin of src/algorithm/log.rs.
--
-- Stored: a sorted set, so that a step takes logarithmic time whatever the limit. Each member is
-- two doubles, when it leaves the window and its count, scored by the first. One more member,
-- `total`, is scored by their sum, negated so that it sorts before them.

local call, pack, unpack_from = redis.call, struct.pack, struct.unpack
local floor, min, max = math.floor, math.min, math.max
local format = string.format

-- No count grows beyond this, whatever is added.
local MOST = 2e13

-- Entries are read this many at a time, so that a long log never holds Redis up.
local PAGE = 256
local SLICES = 60

local function whole(number)
  return format('%d', number)
end

-- How long until `excess` has left, with `new_count` that leaves at `new_leaves` and is not stored
-- yet. Past one page every entry is taken to count one, which is exact or errs on the long side.
local function until_gone(key, excess, new_leaves, new_count)
  local function entries(skipped, most)
    return call('ZRANGEBYSCORE', key, '(' .. whole(now), '+inf', 'LIMIT', whole(skipped), whole(most))
  end
  local page = entries(0, min(excess, PAGE))
  for _, member in ipairs(page) do
    local leaves, count = unpack_from('<dd', member)
    if new_count > 0 and new_leaves <= leaves then
      excess, new_count = excess - new_count, 0
      if excess <= 0 then return new_leaves - now end
    end
    excess = excess - count
    if excess <= 0 then return leaves - now end
  end
  if #page < PAGE then return new_leaves - now end
  local lapsed = call('ZCOUNT', key, '-inf', whole(now))
  local rank = whole(lapsed + PAGE + excess - 1)
  local member = call('ZRANGE', key, rank, rank)[1]
  if member then return unpack_from('<d', member) - now end
  return max(unpack_from('<d', call('ZRANGE', key, '-1', '-1')[1]), new_leaves) - now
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
  at = at and min(at, now) or now
  local leaves, slice = at + period, floor(period / SLICES)
  local moved, write = 0, nil
  if change ~= 0 and leaves > now then
    -- Usage beyond the limit goes into slices, so that the entries stay few.
    local sliced = leaves - at % slice + slice
    if change > 0 and total >= limit then leaves = sliced end
    local score = whole(leaves)
    local old = total > 0 and call('ZRANGEBYSCORE', key, score, score)[1]
    if change < 0 and not old then
      leaves, score = sliced, whole(sliced)
      old = call('ZRANGEBYSCORE', key, score, score)[1]
    end
    local count = old and select(2, unpack_from('<dd', old)) or 0
    moved = max(min(change, MOST - total), -count)
    total, count = total + moved, count + moved
    write = moved ~= 0 and function()
      call('ZADD', key, whole(-total), 'total', score, pack('<dd', leaves, count))
      call('PEXPIRE', key, millis(period + slice))
      if old then call('ZREM', key, old, pack('<dd', leaves, 0)) end
    end or nil
  end

  local remaining = max(limit - total, 0)
  local wait = need > remaining and need <= limit
    and until_gone(key, total + need - limit, leaves, moved) or 0
  local reset = total == 0 and 0 or total == moved and leaves - now or until_gone(key, 1, leaves, moved)
  return change, remaining, wait, reset, write
end
