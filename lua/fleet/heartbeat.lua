-- Records one gateway's heartbeat, or its leaving, and counts the fleet on Redis's clock.
--
-- KEYS[1]  a sorted set: the time of each gateway's last heartbeat, in milliseconds
-- KEYS[2]  a hash: each gateway's last status report
-- KEYS[3]  how many gateways have left cleanly
-- ARGV     the gateway's id; how long a silent gateway is counted, in milliseconds; and its
--          status report, or nothing if it is leaving
-- Reply    the number of gateways, and the number that have left

local last_seen, reports, departures = KEYS[1], KEYS[2], KEYS[3]
local id, lease, report = ARGV[1], ARGV[2], ARGV[3]
if #KEYS ~= 3 or #ARGV < 2 or #ARGV > 3 or not lease:match('^[1-9]%d*$') then
  return redis.error_reply('ERR malformed call to heartbeat')
end

local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

if report then
  redis.call('ZADD', last_seen, string.format('%d', now), id)
  redis.call('HSET', reports, id, report)
elseif redis.call('ZREM', last_seen, id) == 1 then
  redis.call('HDEL', reports, id)
  redis.call('INCRBY', departures, 1)
end

local expired_before = string.format('%d', now - lease)
for _, silent in ipairs(redis.call('ZRANGEBYSCORE', last_seen, '-inf', expired_before)) do
  redis.call('ZREM', last_seen, silent)
  redis.call('HDEL', reports, silent)
end
for _, key in ipairs(KEYS) do
  redis.call('PEXPIRE', key, lease)
end
return { redis.call('ZCARD', last_seen), tonumber(redis.call('GET', departures) or 0) }
