-- What a region has admitted on one counter and has yet to tell the other.
--
-- Stored: the doubles of FIELDS, then the entries, oldest first. An entry is three doubles: its
-- number, when the usage took place, and the amount. Its number is 0 while it is open. Sealing
-- numbers the open entries, which are then sent, unchanged, until the peer has them. The peer
-- applies only numbers above the last that it heard, so a repeat does no harm, and any gateway can
-- finish what a dead one began.

local pack, unpack_from = struct.pack, struct.unpack
local max, sub = math.max, string.sub

local FIELDS = {
  'untold', -- the sum of the entries
  'waiting_since', -- when a courier was first called for them, or 0
  'courier_until', -- when to give that courier up
  'is_sending', -- 1 if it has set out
  'last_sealed', 'last_heard', -- entry numbers, which are times, so they outlive the outbox
  'heard_at', 'delivered_at',
  'backlog', 'healing_until', -- what was told after a cut, while the peer's own is awaited
  'own', 'peer', 'weighed_at', -- each region's recent traffic
}
local HEADER, ENTRY, ENTRY_BYTES = '<' .. string.rep('d', #FIELDS), '<ddd', 24

local outbox = {}

function outbox.load(stored)
  local box, values = { entries = '' }, {}
  if stored then
    values = { unpack_from(HEADER, stored) }
    box.entries = sub(stored, values[#FIELDS + 1])
  end
  for index, field in ipairs(FIELDS) do box[field] = values[index] or 0 end
  return box
end

function outbox.dump(box)
  local values = {}
  for index, field in ipairs(FIELDS) do values[index] = box[field] end
  return pack(HEADER, unpack(values)) .. box.entries
end

-- Drops the oldest entries while `is_done(number, at)`, and returns their sum.
function outbox.drop(box, is_done)
  local position, dropped = 1, 0
  while position < #box.entries do
    local number, at, amount = unpack_from(ENTRY, box.entries, position)
    if not is_done(number, at) then break end
    position, dropped = position + ENTRY_BYTES, dropped + amount
  end
  box.entries, box.untold = sub(box.entries, position), box.untold - dropped
  return dropped
end

function outbox.add(box, amount, at)
  box.untold = box.untold + amount
  for position = #box.entries - ENTRY_BYTES + 1, 1, -ENTRY_BYTES do
    local number, other_at, other_amount = unpack_from(ENTRY, box.entries, position)
    if number > 0 then break end
    if other_at == at then
      box.entries = sub(box.entries, 1, position - 1) .. pack(ENTRY, 0, at, other_amount + amount)
        .. sub(box.entries, position + ENTRY_BYTES)
      return
    end
  end
  box.entries = box.entries .. pack(ENTRY, 0, at, amount)
end

-- Returns the sealed entries. Open ones are sealed only once those are delivered, so that a link
-- that keeps failing does not multiply them.
function outbox.seal(box)
  -- With nothing left to tell, an empty entry still finds out whether the link works.
  if box.entries == '' then outbox.add(box, 0, now) end
  local sealed, is_open = {}, unpack_from('<d', box.entries) == 0
  for position = 1, #box.entries, ENTRY_BYTES do
    local number, at, amount = unpack_from(ENTRY, box.entries, position)
    if is_open then
      number = max(box.last_sealed + 1, now)
      box.last_sealed = number
    end
    if number > 0 then sealed[#sealed + 1] = pack(ENTRY, number, at, amount) end
  end
  if is_open then box.entries = table.concat(sealed) end
  return sealed
end

return outbox
