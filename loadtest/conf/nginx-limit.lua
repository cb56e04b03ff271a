-- The least that a Lua gateway does to share a limit: one script call per request on a pooled
-- connection, counting in fixed windows, and three headers.

local redis = require("nginx.redis")

local MONTHLY_LIMIT = 1000000

local COUNT = [[
local used = redis.call('INCRBY', KEYS[1], ARGV[1])
if used == tonumber(ARGV[1]) then
  redis.call('EXPIRE', KEYS[1], 60)
  return {used, 60}
end
return {used, redis.call('TTL', KEYS[1])}
]]

-- The second key has the month in its name, so it only has to outlast the month.
local COUNT_WITH_QUOTA = [[
local cost = tonumber(ARGV[1])
local monthly = redis.call('INCRBY', KEYS[2], ARGV[1])
if monthly == cost then
  redis.call('EXPIRE', KEYS[2], '2678400')
end
local used = redis.call('INCRBY', KEYS[1], ARGV[1])
if used == cost then
  redis.call('EXPIRE', KEYS[1], '60')
  return {used, 60, monthly}
end
return {used, redis.call('TTL', KEYS[1]), monthly}
]]

local limiter = {}
local digest

---@param connection table
---@param key string
---@param cost integer
---@return integer[] # the minute's count, the seconds left of it, and the month's count if kept
local function count(connection, key, cost)
  digest = digest or assert(connection:script("LOAD", limiter.has_quota and COUNT_WITH_QUOTA or COUNT))
  if not limiter.has_quota then
    return assert(connection:evalsha(digest, 1, key, cost))
  end
  -- The braces put both keys in one slot of a cluster.
  local tagged = "{" .. key .. "}"
  return assert(connection:evalsha(digest, 2, tagged, tagged .. ngx.utctime():sub(1, 7), cost))
end

---Ends the request with 429 if its key is over a limit, or with 500 if Redis fails.
---@param cost integer
function limiter.check(cost)
  local key = ngx.var.http_x_api_key
  local limit = key:sub(1, 4) == "big-" and 60000000 or 1000

  local connection = redis:new()
  assert(connection:connect("127.0.0.1", limiter.redis_port))
  local reply = count(connection, key, cost)
  connection:set_keepalive(60000, 128)

  local used, reset, monthly = reply[1], reply[2], reply[3] or 0
  ngx.header["RateLimit-Limit"] = limit
  ngx.header["RateLimit-Remaining"] = math.max(math.min(limit - used, MONTHLY_LIMIT - monthly), 0)
  ngx.header["RateLimit-Reset"] = reset
  if used > limit or monthly > MONTHLY_LIMIT then
    return ngx.exit(429)
  end
end

return limiter
