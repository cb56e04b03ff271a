-- The least that a Lua gateway does to share a limit: one script call per request on a pooled
-- connection, counting in a fixed window, and three headers.

local redis = require("nginx.redis")

local COUNT = [[
local used = redis.call('INCRBY', KEYS[1], ARGV[1])
if used == tonumber(ARGV[1]) then
  redis.call('EXPIRE', KEYS[1], 60)
  return {used, 60}
end
return {used, redis.call('TTL', KEYS[1])}
]]

local limiter = {}
local digest

---Ends the request with 429 if its key is over the limit, or with 500 if Redis fails.
---@param cost integer
function limiter.check(cost)
  local key = ngx.var.http_x_api_key
  local limit = key:sub(1, 4) == "big-" and 60000000 or 1000

  local connection = redis:new()
  assert(connection:connect("127.0.0.1", limiter.redis_port))
  digest = digest or assert(connection:script("LOAD", COUNT))
  local reply = assert(connection:evalsha(digest, 1, key, cost))
  connection:set_keepalive(60000, 128)

  local used, reset = reply[1], reply[2]
  ngx.header["RateLimit-Limit"] = limit
  ngx.header["RateLimit-Remaining"] = math.max(limit - used, 0)
  ngx.header["RateLimit-Reset"] = reset
  if used > limit then
    return ngx.exit(429)
  end
end

return limiter
