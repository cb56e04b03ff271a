-- How two regions divide a budget when they cannot tell each other in time: by their parts of the
-- client's recent traffic. A share is enforced by running the algorithm with a smaller capacity
-- and, for a bucket, a longer interval.

local ceil, floor, min, max = math.ceil, math.floor, math.min, math.max

-- The slack lets a client's split vary. Together the shares come to at most 1.2.
local LEAST, SLACK = 0.2, 0.05
-- Traffic fades over the limit's period, but no faster than this.
local SHORTEST_MEMORY = 5e6

local function narrow(share, extra, is_bucket, capacity, interval, need)
  local narrowed = floor(share * capacity + extra)
  return min(max(narrowed, need, 1), capacity), is_bucket and ceil(interval / share) or interval
end

local shares = {}

-- Adds to each region's recent traffic.
function shares.weigh(box, period, own, peer)
  local kept = math.exp(min(box.weighed_at - now, 0) / max(period, SHORTEST_MEMORY))
  box.own, box.peer = max(box.own * kept + own, 0), max(box.peer * kept + peer, 0)
  box.weighed_at = now
end

-- This region's share: half, until there is some traffic to go by. `on_its_way` is traffic that the
-- peer is about to hear of. Its record of the client lasts `peer_memory` from the last delivery.
function shares.own(box, limit, on_its_way, peer_memory)
  local prior = limit / 10
  local function part(own) return (own + prior) / (own + box.peer + 2 * prior) end
  -- The peer gives up only what it has heard of, so that traffic earns no more than half.
  local share = max(part(box.own), min(part(box.own + on_its_way), 0.5)) + SLACK
  -- A peer that has forgotten the client gives it half.
  if now > box.delivered_at + peer_memory then share = min(share, 0.5) end
  return min(max(share, LEAST), 1)
end

-- The capacity and interval that leave this region `share` of the op's budget, and `extra`.
function shares.narrow(op, share, extra)
  return narrow(share, extra, op.is_bucket, op.capacity, op.interval, op.need)
end

-- The same for a client too light to have been weighed.
function shares.half(is_bucket, capacity, interval, need)
  return narrow(0.5, 0, is_bucket, capacity, interval, need)
end

return shares
