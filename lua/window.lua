-- fixed_window and sliding_window; the twin of src/algorithm/window.rs.
--
-- Stored: four doubles: the window's start and end, its count, and the count of the window before.
-- `interval` is unused by windows, and carries their variant instead.

local pack, unpack_from = struct.pack, struct.unpack
local ceil, floor, min, max = math.ceil, math.floor, math.min, math.max

-- No count grows beyond this, whatever is added.
local MOST = 2e13

local SLIDES, MONTHLY = 1, 2
local DAY = 86400e6
local WEEK, FIRST_MONDAY = 7 * DAY, 4 * DAY

-- The day since 1970 on which a month starts. Years are counted from March, so leap days end them.
local function first_day(months)
  local year, month = floor(months / 12), months % 12
  local leap_days = floor(year / 4) - floor(year / 100) + floor(year / 400)
  return year * 365 + leap_days + floor((153 * month + 2) / 5) - 719468
end

local function bounds(time, period, monthly)
  if monthly then
    local day = floor(time / DAY)
    local months = floor((day + 719468) / 30.436875) + 1
    while first_day(months) > day do months = months - 1 end
    return first_day(months) * DAY, first_day(months + 1) * DAY
  end
  local start = time - (time - (period % WEEK == 0 and FIRST_MONDAY or 0)) % period
  return start, start + period
end

-- When `count`, which fades evenly to nothing between `start` and `stop`, is down to `room`.
local function fades_to(room, count, start, stop)
  return stop - floor(room * (stop - start) / count)
end

return function(_, stored, limit, period, variant, need, amount, at)
  local slides, monthly = variant % 2 == SLIDES, variant >= MONTHLY
  local start, stop, current, previous = 0, 0, 0, 0
  if stored then start, stop, current, previous = unpack_from('<dddd', stored) end
  if now >= stop then
    local old_stop = stop
    start, stop = bounds(now, period, monthly)
    current, previous = 0, slides and start == old_stop and current or 0
  end

  local length = stop - start
  local overlap = min(stop - now, length)
  local room = max(limit - current - ceil(previous * overlap / length), 0)
  local change = change_for(room, need, amount, at)
  if not at or at >= start then
    current = max(min(current + change, MOST), 0)
  elseif slides and select(2, bounds(at, period, monthly)) == start then
    previous = max(min(previous + change, MOST), 0)
  end

  local remaining = max(limit - current - ceil(previous * overlap / length), 0)
  local next_stop = slides and select(2, bounds(stop, period, monthly))
  local wait = 0
  if need > remaining and need <= limit then
    local fits_at = stop
    if slides and current <= limit - need then
      fits_at = fades_to(limit - need - current, previous, start, stop)
    elseif slides then
      fits_at = fades_to(limit - need, current, stop, next_stop)
    end
    wait = max(fits_at - now, 1)
  end
  local value = change ~= 0 and pack('<dddd', start, stop, current, previous) or nil
  return change, remaining, wait, stop - now, value, (next_stop or stop) - now
end
