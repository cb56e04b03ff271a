-- fixed_window and sliding_window; the twin of src/algorithm/window.rs.
--
-- Stored: four doubles: the window's start and end, its count, and the count of the window before.
-- `interval` is unused by windows, and carries their variant instead.

local function bounds(time, period, monthly)
  local CALENDAR, WEEK, FIRST_MONDAY = 6, 7 * 86400e6, 4 * 86400e6
  if monthly then return load_algorithm(CALENDAR)(time) end
  local start = time - (time - (period % WEEK == 0 and FIRST_MONDAY or 0)) % period
  return start, start + period
end

-- What is left of the limit, where `overlap` of `length` of the window before still counts.
local function room_in(limit, current, previous, overlap, length)
  local room = limit - current - (previous > 0 and math.ceil(previous * overlap / length) or 0)
  return room > 0 and room or 0
end

return function(_, stored, limit, period, variant, need, amount, at)
  -- No count grows beyond the most, whatever is added.
  local SLIDES, MONTHLY, MOST = 1, 2, 2e13
  local slides, monthly = variant % 2 == SLIDES, variant >= MONTHLY
  local start, stop, current, previous = 0, 0, 0, 0
  if stored then start, stop, current, previous = struct.unpack('<dddd', stored) end
  if now >= stop then
    local old_stop = stop
    start, stop = bounds(now, period, monthly)
    current, previous = 0, slides and start == old_stop and current or 0
  end

  local length = stop - start
  local overlap = now > start and stop - now or length
  local change = change_for(room_in(limit, current, previous, overlap, length), need, amount, at)
  if not at then
    current = current + change
  elseif at >= start then
    current = math.max(math.min(current + change, MOST), 0)
  elseif slides and select(2, bounds(at, period, monthly)) == start then
    previous = math.max(math.min(previous + change, MOST), 0)
  end

  local remaining = room_in(limit, current, previous, overlap, length)
  local next_stop = slides and select(2, bounds(stop, period, monthly))
  local wait = 0
  if need > remaining and need <= limit then
    -- A count fades evenly to nothing over the window after its own.
    local fits_at = stop
    if slides and current <= limit - need then
      fits_at = stop - math.floor((limit - need - current) * length / previous)
    elseif slides then
      fits_at = next_stop - math.floor((limit - need) * (next_stop - stop) / current)
    end
    wait = math.max(fits_at - now, 1)
  end
  local value = change ~= 0 and struct.pack('<dddd', start, stop, current, previous) or nil
  return change, remaining, wait, stop - now, value, (next_stop or stop) - now
end
