-- Concurrency limits.
--
-- Stored: a sorted set of slots' names, scored by the end of their lease. The period is the lease,
-- and `interval` carries the slot's name. With `at`, a positive amount renews the slot and a
-- negative one releases it.

-- No one knows when a slot will come free.
local WAIT = 1e6

return function(key, _, limit, lease, slot, need, amount, at)
  local used = redis.call('ZCOUNT', key, string.format('(%d', now), '+inf')
  local change = change_for(math.max(limit - used, 0), need, amount, at)
  local remaining = math.max(limit - used - (at and 0 or change), 0)
  local write
  if change > 0 then
    write = function()
      redis.call('ZADD', key, string.format('%d', now + lease), string.format('%d', slot))
      redis.call('PEXPIRE', key, millis(lease))
      redis.call('ZREMRANGEBYSCORE', key, '-inf', string.format('%d', now))
    end
  elseif change < 0 then
    write = function() redis.call('ZREM', key, string.format('%d', slot)) end
  end
  return change, remaining, need > remaining and WAIT or 0, 0, write
end
