-- A command of one take, as most are on a cluster. It ends here, spared what a batch needs.

if #KEYS == 1 then
  local ENFORCED, SHADOW, LAST_STORED_AS_STRING = 1, 3, 3
  local _, action, algorithm, capacity, period, interval, amount, need =
    struct.unpack('<BBBddddd', ARGV[1])
  if action == ENFORCED or action == SHADOW and amount > 0 then
    local key = KEYS[1]
    local stored = algorithm <= LAST_STORED_AS_STRING and redis.call('GET', key)
    local granted, remaining, wait, reset, value, life =
      load_algorithm(algorithm)(key, stored, capacity, period, interval, need, amount)
    if type(value) == 'string' then
      redis.call('SET', key, value, 'PX', millis(life))
    elseif value then
      value()
    end
    local over = granted == 0 and need > remaining
    return struct.pack('<dBdddd', now, over and 1 or 0, granted, remaining, wait, reset)
  end
end
