-- What the algorithms share.
--
-- Each algorithm is a chunk (a numbered branch, run only when an op needs it) that returns one function:
--
--   step(key, stored, capacity, period, interval, need, amount, at, index)
--     -> change, remaining, wait, reset, value, ttl
--
-- Without `at`, it takes as much as there is room for, up to `amount`, or nothing if `need` does not
-- fit. With `at`, it adds `amount` whatever the limit, as usage of that time. It writes nothing
-- itself: `value` is the string to store for `ttl` microseconds, or a function that does the
-- writing, or nil if nothing changed. Times are whole microseconds below 2^53, so they are exact.
-- `index` is the op's place in the batch.

-- How much a step changes its counter by, given the room there is.
local function change_for(room, need, amount, at)
  if at then return amount end
  if need > room then return 0 end
  return amount < room and amount or room
end

-- Stores a step's value, if it has one.
local function save(key, value, ttl)
  if type(value) == 'string' then
    redis.call('SET', key, value, 'PX', millis(ttl))
  elseif value then
    value()
  end
end

-- Defined by script.rs, with a branch for each chunk that needs nothing of batch.lua.
local load_algorithm
