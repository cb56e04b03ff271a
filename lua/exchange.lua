-- The step of a counter whose client is heavy enough for the other region to hear of. It takes the
-- op as the table that region.lua makes.
--
--   here                                         in the other region
--   COUNT    admit, and add to the outbox
--   COLLECT  seal the entries for a courier  ->  LEARN  add those not yet heard to the counter
--   CONFIRM  drop them                       <-
--
-- calls.lua runs an adjustment twice: with `at` to make it, and without to read the result.

local floor, min, max = math.floor, math.min, math.max

local COUNT, COLLECT, LEARN, CONFIRM = 0, 1, 2, 3
local NO_DUTY, WATCH, SEND_SOON, SEND_NOW = 0, 1, 2, 3
local SHARES, OUTBOX = 8, 10

-- A region runs ahead of what it has told by a tenth of the limit. It tells at once from half that,
-- so that a steady client is never held up.
local AHEAD, URGENT = 1 / 10, 1 / 20
-- With no delivery for this long, the link counts as cut.
local OVERDUE = 3e6
-- After a cut, how long shares hold while the peer's backlog is awaited.
local HEALING = 5e6
local COURIER_LEASE = 1e6
-- The wait of a client that is held up only by the link.
local LINK_WAIT = 1e5

local outbox, shares = step_for(OUTBOX), step_for(SHARES)

local function life_of_outbox(op)
  return max(2.1 * op.period, 900e6)
end

-- Usage is dated to this precision, which bounds the number of entries. It divides a window's edges
-- exactly, a Monday too, so that no usage is dated into the window before.
local function grain(op)
  local WEEK = 7 * 86400e6
  if op.is_short then return 1e6 end
  return op.period / (op.period % WEEK == 0 and 84 or op.period % 60 == 0 and 60 or 50)
end

-- How long usage is worth telling. A bucket has soon drained it, and must not be charged again.
local function horizon(op)
  if op.is_short then return 10e6 end
  if not op.is_bucket then return op.period end
  local half_drained = op.capacity * op.interval / 2000
  return min(max(half_drained, OVERDUE) + grain(op), op.period)
end

local function is_overdue(box)
  return box.waiting_since > 0 and now > box.waiting_since + OVERDUE
end

local function is_healing(box)
  return now < box.healing_until
end

local function is_peer_heard(box)
  return now < box.heard_at + OVERDUE
end

local function record(op, box, amount, at)
  if at > now - horizon(op) then outbox.add(box, amount, at - at % grain(op)) end
end

-- A new outbox starts with what its client used while it was light.
local function open(op, used)
  local box, oldest = outbox.load(op.stored_box), now - horizon(op)
  if not op.stored_box and used > 0 then record(op, box, used, now) end
  outbox.drop(box, function(_, at) return at <= oldest end)
  return box
end

-- What this region may admit: the capacity and interval to run the algorithm with, and how much
-- more may go untold.
local function allowance(op, box, used)
  if op.is_alone or op.limit == 0 then return op.capacity, op.interval, math.huge end
  if not (op.is_short or is_overdue(box) or is_healing(box)) then
    local ahead = max(floor(op.limit * AHEAD) - box.untold, box.untold <= 0 and op.need or 0)
    return op.capacity, op.interval, ahead
  end
  -- Over a cut link nothing is on its way, and the shares stay as both regions last knew them.
  -- A peer that is heard again has told its backlog, which must not outweigh this region's own.
  local is_cut = is_overdue(box) and not is_peer_heard(box)
  local on_its_way = is_cut and 0 or max(box.untold, 0)
  local share, extra = shares.own(box, op.limit, on_its_way, life_of_outbox(op)), 0
  if not op.is_short and not op.is_bucket then
    -- Both regions have seen some of a window's usage, and they split only the rest. A peer that is
    -- still heard tells what it spends, and needs no part set aside.
    local seen = max(used - box.untold - (is_healing(box) and box.backlog or 0), 0)
    extra = is_peer_heard(box) and seen or (1 - share) * seen
  end
  local capacity, interval = shares.narrow(op, share, extra)
  return capacity, interval, math.huge
end

-- Returns how much to charge. A repeat is free, and so is a short period's usage, which only weighs.
local function learn(op, box)
  box.heard_at, box.healing_until = now, 0
  if op.number <= box.last_heard then return 0 end
  box.last_heard = op.number
  shares.weigh(box, op.period, 0, op.amount)
  return op.is_short and 0 or op.amount
end

local function confirm(op, box)
  local told = outbox.drop(box, function(number) return number > 0 and number <= op.number end)
  local was_cut = is_overdue(box) and not op.is_short
  if was_cut and not is_peer_heard(box) then
    box.backlog = told + (is_healing(box) and box.backlog or 0)
    box.healing_until = now + HEALING
  end
  shares.weigh(box, op.period, told, 0)
  box.delivered_at, box.courier_until = now, 0
  -- The first delivery after a cut is what was sealed as it began. Shares hold until the rest is in.
  if not was_cut or box.untold < op.limit * URGENT then box.waiting_since = 0 end
end

-- Makes the caller the courier, unless there is one. Those who are not watch that it arrives.
local function assign_duty(op, box)
  if box.entries == '' and box.waiting_since == 0 then return NO_DUTY end
  if box.waiting_since == 0 then box.waiting_since = now end
  local is_urgent = is_overdue(box)
    or op.is_short and not op.stored_box
    or not op.is_short and box.untold >= op.limit * URGENT
  if now < box.courier_until and (box.is_sending == 1 or not is_urgent) then return WATCH end
  box.is_sending = is_urgent and 1 or 0
  box.courier_until = now + (is_urgent and 1 or 2) * COURIER_LEASE
  return is_urgent and SEND_NOW or SEND_SOON
end

-- The caller's duty, and the entries that it is to carry.
local function instruct(op, box)
  if op.verb == COLLECT and box.waiting_since > 0 then
    box.is_sending, box.courier_until = 1, now + COURIER_LEASE
    return WATCH, outbox.seal(box)
  end
  local may_carry = not op.at and (op.verb == COUNT or op.verb == CONFIRM)
  return may_carry and assign_duty(op, box) or NO_DUTY, {}
end

return function(op)
  local step, key, stored, need, amount, at = op.step, op.key, op.stored, op.need, op.amount, op.at
  local _, room = step(key, stored, op.capacity, op.period, op.interval, 0, 0)
  local used = op.capacity - room
  local box = open(op, used)
  local capacity, interval, ahead = allowance(op, box, used)

  local is_held_up = not at and need > ahead
  if not at then
    amount = is_held_up and 0 or min(amount, ahead)
  elseif op.verb == LEARN then
    amount = learn(op, box)
  elseif op.verb == CONFIRM then
    confirm(op, box)
  end

  local change, remaining, wait, reset, value, life =
    step(key, stored, capacity, op.period, interval, need, amount, at)
  if is_held_up then remaining, wait = min(remaining, ahead), max(wait, LINK_WAIT) end
  if op.verb == COUNT and change ~= 0 then record(op, box, change, min(at or now, now)) end

  local duty, entries = instruct(op, box)
  notes[op.index] = struct.pack('<BB', duty, #entries) .. table.concat(entries)

  local dumped = outbox.dump(box)
  return change, remaining, wait, reset, (value or dumped ~= op.stored_box) and function()
    if value then write(key, value, life) end
    write(op.box_key, dumped, life_of_outbox(op))
  end
end
