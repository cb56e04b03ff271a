-- A counter that two regions share: a step that wraps the algorithm's own.
--
-- `terms` is the op's place in ARGV[2], which holds, for each such op, three bytes: the verb, the
-- algorithm, and 1 if the peer is declared down; and three doubles: the algorithm's own interval,
-- the limit, and an entry's number. Their outboxes are the last of KEYS, in the same order.
-- Each leaves a note for the reply: a byte for the caller's duty, a byte that counts entries, and
-- the entries.

local pack, unpack_from = struct.pack, struct.unpack
local ceil, floor, min, max = math.ceil, math.floor, math.min, math.max

local COUNT, COLLECT, LEARN, CONFIRM, RESET = 0, 1, 2, 3, 4
local NO_DUTY, WATCH, SEND_SOON, SEND_NOW = '\0\0', '\1\0', '\2\0', '\3\0'
local TERMS, TERMS_BYTES = '<BBBddd', 27
local BUCKET, OUTBOX = 1, 7

-- A shorter period is over before an exchange is, so each region enforces its share instead.
local SHORTEST_EXCHANGED = 30e6
-- A region runs ahead of what it has told by a tenth of the limit. It tells at once from half that,
-- so that a steady client is never held up, and below that a new client is light: it has no outbox.
local AHEAD, LIGHT, SHORT_LIGHT = 1 / 10, 1 / 20, 1 / 4
-- The slack lets a client's split vary. Together the shares come to at most 1.2.
local LEAST_SHARE, SHARE_SLACK = 0.2, 0.05
-- With no delivery for this long, the link counts as cut.
local OVERDUE, HEALING, COURIER_LEASE, LINK_WAIT = 3e6, 5e6, 1e6, 1e5

local first_outbox = #KEYS - #ARGV[2] / TERMS_BYTES
local outbox

local function life_of_outbox(period)
  return max(2.1 * period, 900e6)
end

local function is_overdue(box)
  return box.waiting_since > 0 and now > box.waiting_since + OVERDUE
end

-- This region's part of the client's recent traffic; half, until there is some to go by.
local function share_of(box, limit, period)
  local prior = limit / 10
  local function part(own) return (own + prior) / (own + box.peer + 2 * prior) end
  -- The peer gives up only what it hears of, so traffic on its way there earns no more than half.
  local on_its_way = is_overdue(box) and 0 or max(box.untold, 0)
  local share = max(part(box.own), min(part(box.own + on_its_way), 0.5)) + SHARE_SLACK
  -- By now the peer may have forgotten the client, and be giving it half.
  if now > box.delivered_at + life_of_outbox(period) then share = min(share, 0.5) end
  return min(max(share, LEAST_SHARE), 1)
end

local function weigh(box, period, own, peer)
  local kept = math.exp(min(box.weighed_at - now, 0) / max(period, 5e6))
  box.own, box.peer = max(box.own * kept + own, 0), max(box.peer * kept + peer, 0)
  box.weighed_at = now
end

-- The capacity and interval that leave this region `share` of the budget, and `extra`.
local function narrow(share, extra, algorithm, capacity, interval, need)
  local narrowed = floor(share * capacity + extra)
  if algorithm == BUCKET then interval = ceil(interval / share) end
  return min(max(narrowed, need, 1), capacity), interval
end

-- The same while the link is cut. Of a window's usage, `known` is what both regions have seen, and
-- they split the rest. A peer that is still heard tells what it spends, and needs no part set aside.
local function narrow_apart(box, share, used, algorithm, capacity, interval, need)
  local unheard = box.untold + (now < box.healing_until and box.backlog or 0)
  local known = algorithm == BUCKET and 0 or max(used - unheard, 0)
  local extra = now < box.heard_at + OVERDUE and known or (1 - share) * known
  return narrow(share, extra, algorithm, capacity, interval, need)
end

-- Makes the caller the courier, unless there is one. Those who are not watch that it arrives.
local function assign_duty(box, is_urgent)
  if box.entries == '' and box.waiting_since == 0 then return NO_DUTY end
  if box.waiting_since == 0 then box.waiting_since = now end
  is_urgent = is_urgent or is_overdue(box)
  if now < box.courier_until and (box.is_sending == 1 or not is_urgent) then return WATCH end
  box.is_sending = is_urgent and 1 or 0
  box.courier_until = now + (is_urgent and 1 or 2) * COURIER_LEASE
  return is_urgent and SEND_NOW or SEND_SOON
end

local function confirm(box, number, limit, period)
  local told = outbox.drop(box, function(sealed) return sealed > 0 and sealed <= number end)
  local was_cut = is_overdue(box) and period >= SHORTEST_EXCHANGED
  if was_cut and now >= box.heard_at + OVERDUE then
    box.backlog = told + (now < box.healing_until and box.backlog or 0)
    box.healing_until = now + HEALING
  end
  weigh(box, period, told, 0)
  box.delivered_at, box.courier_until = now, 0
  -- The first delivery after a cut is what was sealed as it began. Shares hold until the rest is in.
  if not was_cut or box.untold < limit * LIGHT then box.waiting_since = 0 end
end

-- How long usage is worth telling. A bucket has soon drained it, and must not be charged again.
local function horizon(algorithm, capacity, period, interval, grain)
  if period < SHORTEST_EXCHANGED then return 10e6 end
  if algorithm ~= BUCKET then return period end
  return min(max(capacity * interval / 2000, OVERDUE) + grain, period)
end

return function(key, stored, capacity, period, terms, need, amount, at)
  local verb, algorithm, alone, interval, limit, number =
    unpack_from(TERMS, ARGV[2], (terms - 1) * TERMS_BYTES + 1)
  local step, box_index = step_for(algorithm), first_outbox + terms
  local stored_box, is_short = stored_at(box_index), period < SHORTEST_EXCHANGED
  notes[terms] = NO_DUTY

  if verb == RESET and at then
    return 0, 0, 0, 0, function() write(key, false) write(KEYS[box_index], false) end
  elseif not stored_box and verb ~= LEARN then
    local light = is_short and SHORT_LIGHT or LIGHT
    local own_capacity, own_interval = capacity, interval
    if is_short and alone == 0 then
      own_capacity, own_interval = narrow(0.5, 0, algorithm, capacity, interval, need)
    end
    local change, remaining, wait, reset, value, life, lag =
      step(key, stored, own_capacity, period, own_interval, need, amount, at)
    -- A bucket forgets as it drains, so its client is light only while requests are far apart.
    local is_light = change <= 0
      or max(own_capacity - remaining, change) < limit * light
      and not (lag and stored and lag > change * interval * (1 - 1 / light))
    if is_light then
      return change, remaining, wait, reset, value, life and lag and life / light or life
    end
  end

  outbox = outbox or step_for(OUTBOX)
  local box, grain = outbox.load(stored_box), max(floor(period / 60), is_short and 1e6 or 0)
  local used = capacity - select(2, step(key, stored, capacity, period, interval, 0, 0))
  if not stored_box and used > 0 then outbox.add(box, used, now - now % grain) end
  local oldest = now - horizon(algorithm, capacity, period, interval, grain)
  outbox.drop(box, function(_, entry_at) return entry_at <= oldest end)

  local ahead = math.huge
  if alone == 0 and limit > 0 then
    local share = share_of(box, limit, period)
    if is_short then
      capacity, interval = narrow(share, 0, algorithm, capacity, interval, need)
    elseif is_overdue(box) or now < box.healing_until then
      capacity, interval = narrow_apart(box, share, used, algorithm, capacity, interval, need)
    else
      ahead = max(floor(limit * AHEAD) - box.untold, box.untold <= 0 and need or 0)
    end
  end

  if verb == LEARN and at then
    if number > box.last_heard then
      weigh(box, period, 0, amount)
      box.last_heard = number
    else
      amount = 0
    end
    box.heard_at, box.healing_until = now, 0
  elseif verb == CONFIRM and at then
    confirm(box, number, limit, period)
  end
  if not at then amount = need > ahead and 0 or min(amount, ahead) end
  if verb == LEARN and is_short then amount = 0 end

  local change, remaining, wait, reset, value, life =
    step(key, stored, capacity, period, interval, need, amount, at)
  if not at and need > ahead then remaining, wait = min(remaining, ahead), max(wait, LINK_WAIT) end
  if verb == COUNT and change ~= 0 then
    local when = min(at or now, now)
    if when > oldest then outbox.add(box, change, when - when % grain) end
  end

  if verb == COLLECT and box.waiting_since > 0 then
    local sealed = outbox.seal(box)
    box.is_sending, box.courier_until = 1, now + COURIER_LEASE
    notes[terms] = pack('<BB', 1, #sealed) .. table.concat(sealed)
  elseif not at and (verb == COUNT or verb == CONFIRM) then
    local is_urgent = is_short and not stored_box or not is_short and box.untold >= limit * LIGHT
    notes[terms] = assign_duty(box, is_urgent)
  end

  local dumped = outbox.dump(box)
  return change, remaining, wait, reset, (value or dumped ~= stored_box) and function()
    if value then write(key, value, life) end
    write(KEYS[box_index], dumped, life_of_outbox(period))
  end
end
