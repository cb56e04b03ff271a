-- Says whether any of some keys is gone. It asks by PTTL, since Weir's ACL does not allow EXISTS.
--
-- KEYS   the keys
-- Reply  1 if one is gone, and 0 if not

for _, key in ipairs(KEYS) do
  if redis.call('PTTL', key) == -2 then
    return 1
  end
end
return 0
