-- Makes a version of the rules current, unless another has become so since the caller looked.
--
-- KEYS[1]    a hash: each kept version under its stamp, and the current stamp under `head`
-- KEYS[2..]  chunks of text that only the forgotten versions used
-- ARGV       the stamp that must be current, or 0 for none; the new stamp; the new version; the
--            hash's lifetime in milliseconds; then the stamps of the versions to forget
-- Reply      1 if it was published, and 0 if not

local versions = KEYS[1]
local expected, stamp, version, lifetime = ARGV[1], ARGV[2], ARGV[3], ARGV[4]
if #KEYS < 1 or #ARGV < 4 or not (stamp:match('^%d+$') and lifetime:match('^[1-9]%d*$')) then
  return redis.error_reply('ERR malformed call to publish')
end

if (redis.call('HGET', versions, 'head') or '0') ~= expected then
  return 0
end
redis.call('HSET', versions, 'head', stamp, stamp, version)
redis.call('PEXPIRE', versions, lifetime)
for i = 5, #ARGV do
  redis.call('HDEL', versions, ARGV[i])
end
for i = 2, #KEYS do
  redis.call('UNLINK', KEYS[i])
end
return 1
