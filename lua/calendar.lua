-- The start and end of the calendar month that holds a time; the twin of src/algorithm/period.rs.

local DAY = 86400e6

-- The day since 1970 on which a month starts. Years are counted from March, so leap days end them.
local function first_day(months)
  local year, month = math.floor(months / 12), months % 12
  local leap_days = math.floor(year / 4) - math.floor(year / 100) + math.floor(year / 400)
  return year * 365 + leap_days + math.floor((153 * month + 2) / 5) - 719468
end

return function(time)
  local day = math.floor(time / DAY)
  local months = math.floor((day + 719468) / 30.436875) + 1
  while first_day(months) > day do months = months - 1 end
  return first_day(months) * DAY, first_day(months + 1) * DAY
end
