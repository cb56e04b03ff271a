-- How two regions divide a budget when usage cannot be replicated in time: by their parts of the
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
function shares.add_traffic(queue, period, own, peer)
  local kept = math.exp(min(queue.traffic_at - now, 0) / max(period, SHORTEST_MEMORY))
  queue.own, queue.peer = max(queue.own * kept + own, 0), max(queue.peer * kept + peer, 0)
  queue.traffic_at = now
end

-- This region's share: half, until there is some traffic to go by. `in_transit` is traffic that the
-- peer is about to learn of. The peer forgets a client `peer_memory` after the last delivery.
function shares.own(queue, limit, in_transit, peer_memory)
  local prior = limit / 10
  local function part(own) return (own + prior) / (own + queue.peer + 2 * prior) end
  -- The peer shrinks its share only for traffic that it knows of. So traffic in transit can raise this
  -- share to a half, and no further.
  local share = max(part(queue.own), min(part(queue.own + in_transit), 0.5)) + SLACK
  -- A peer that has forgotten the client gives it half.
  if now > queue.delivered_at + peer_memory then share = min(share, 0.5) end
  return min(max(share, LEAST), 1)
end

-- The capacity and interval that leave this region `share` of the op's budget, and `extra`.
function shares.narrow(op, share, extra)
  return narrow(share, extra, op.is_bucket, op.capacity, op.interval, op.need)
end

-- The same for a light client, whose traffic is not recorded: half.
function shares.half(is_bucket, capacity, interval, need)
  return narrow(0.5, 0, is_bucket, capacity, interval, need)
end

return shares
