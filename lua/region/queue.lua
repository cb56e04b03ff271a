-- One counter's replication queue: what this region has admitted and the other does not have yet.
--
-- Stored: the doubles of FIELDS, then the entries, oldest first. An entry is three doubles: its
-- number, when the usage took place, and the amount. An entry is open, with number 0, until it is
-- first collected. From then on it never changes, and is sent until the peer has it. The peer applies
-- only numbers above the last that it applied, so a repeat does no harm, and any gateway can finish
-- a delivery that a dead one began.

local pack, unpack_from = struct.pack, struct.unpack
local max, sub = math.max, string.sub

local FIELDS = {
  'unreplicated', -- the sum of the entries
  'waiting_since', -- when a sender was first picked for them, or 0
  'sender_until', -- when that sender's lease ends
  'is_sending', -- 1 if it has begun to send
  'last_numbered', 'last_applied', -- entry numbers, which are times, so they outlive the queue
  'applied_at', 'delivered_at',
  'backlog', 'recovering_until', -- what was delivered after a cut; until when to await the peer's
  'own', 'peer', 'traffic_at', -- each region's recent traffic
}
local HEADER, ENTRY, ENTRY_BYTES = '<' .. string.rep('d', #FIELDS), '<ddd', 24

local queues = {}

function queues.load(stored)
  local queue, values = { entries = '' }, {}
  if stored then
    values = { unpack_from(HEADER, stored) }
    queue.entries = sub(stored, values[#FIELDS + 1])
  end
  for index, field in ipairs(FIELDS) do queue[field] = values[index] or 0 end
  return queue
end

function queues.dump(queue)
  local values = {}
  for index, field in ipairs(FIELDS) do values[index] = queue[field] end
  return pack(HEADER, unpack(values)) .. queue.entries
end

-- Drops the oldest entries while `is_done(number, at)`, and returns their sum.
function queues.drop(queue, is_done)
  local position, dropped = 1, 0
  while position < #queue.entries do
    local number, at, amount = unpack_from(ENTRY, queue.entries, position)
    if not is_done(number, at) then break end
    position, dropped = position + ENTRY_BYTES, dropped + amount
  end
  queue.entries, queue.unreplicated = sub(queue.entries, position), queue.unreplicated - dropped
  return dropped
end

function queues.add(queue, amount, at)
  queue.unreplicated = queue.unreplicated + amount
  for position = #queue.entries - ENTRY_BYTES + 1, 1, -ENTRY_BYTES do
    local number, other_at, other_amount = unpack_from(ENTRY, queue.entries, position)
    if number > 0 then break end
    if other_at == at then
      queue.entries = sub(queue.entries, 1, position - 1) .. pack(ENTRY, 0, at, other_amount + amount)
        .. sub(queue.entries, position + ENTRY_BYTES)
      return
    end
  end
  queue.entries = queue.entries .. pack(ENTRY, 0, at, amount)
end

-- Returns the numbered entries. Open ones are numbered only once those are delivered, so that a link
-- that keeps failing does not multiply the entries.
function queues.number_entries(queue)
  -- With nothing to send, an empty entry still finds out whether the link works.
  if queue.entries == '' then queues.add(queue, 0, now) end
  local numbered, is_open = {}, unpack_from('<d', queue.entries) == 0
  for position = 1, #queue.entries, ENTRY_BYTES do
    local number, at, amount = unpack_from(ENTRY, queue.entries, position)
    if is_open then
      number = max(queue.last_numbered + 1, now)
      queue.last_numbered = number
    end
    if number > 0 then numbered[#numbered + 1] = pack(ENTRY, number, at, amount) end
  end
  if is_open then queue.entries = table.concat(numbered) end
  return numbered
end

return queues
