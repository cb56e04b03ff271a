-- Adds a batch of entries to a capped stream, once however often it is sent.
--
-- KEYS[1]  the stream
-- KEYS[2]  the number of this writer's last batch
-- ARGV     the batch's number; about how many entries the stream keeps; its lifetime in
--          milliseconds; then the entries
-- Reply    nothing

local stream, last_batch = KEYS[1], KEYS[2]
local batch, length, lifetime = ARGV[1], ARGV[2], ARGV[3]
if #KEYS ~= 2 or #ARGV < 3 or not (length:match('^%d+$') and lifetime:match('^[1-9]%d*$')) then
  return redis.error_reply('ERR malformed call to append')
end

if redis.call('GET', last_batch) ~= batch then
  for i = 4, #ARGV do
    redis.call('XADD', stream, 'MAXLEN', '~', length, '*', 'json', ARGV[i])
  end
  redis.call('PEXPIRE', stream, lifetime)
  redis.call('SET', last_batch, batch, 'EX', 3600)
end
