-- Says which of some commands the caller's ACL forbids, without running any.
--
-- KEYS[1]  a key, which is not touched
-- ARGV     the commands, each with its arguments: words apart by spaces or `|`, and K for the key
-- Reply    those that are forbidden

if #KEYS ~= 1 then
  return redis.error_reply('ERR malformed call to forbidden')
end

local forbidden = {}
for _, command in ipairs(ARGV) do
  local words = {}
  for word in command:gmatch('[^ |]+') do
    words[#words + 1] = word == 'K' and KEYS[1] or word
  end
  if not redis.acl_check_cmd(unpack(words)) then
    forbidden[#forbidden + 1] = command
  end
end
return forbidden
