-- Keeps the later of two declarations about a peer region: the stored one, and the caller's.
--
-- KEYS[1]  a hash: the declaration, and its stamp
-- ARGV     the hash's lifetime in milliseconds; then, if the caller knows of a declaration, its
--          stamp and the declaration
-- Reply    the declaration in force, or nil

local key, lifetime, stamp, declaration = KEYS[1], ARGV[1], ARGV[2], ARGV[3]
if #KEYS ~= 1 or not (#ARGV == 1 or #ARGV == 3 and stamp:match('^%d+$'))
  or not lifetime:match('^[1-9]%d*$') then
  return redis.error_reply('ERR malformed call to declare')
end

if stamp and tonumber(stamp) > tonumber(redis.call('HGET', key, 'stamp') or 0) then
  redis.call('HSET', key, 'stamp', stamp, 'json', declaration)
end
redis.call('PEXPIRE', key, lifetime)
return redis.call('HGET', key, 'json')
