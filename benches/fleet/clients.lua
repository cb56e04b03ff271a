-- wrk's script: every request is from a client never seen before.
--
-- Argument: a prefix that sets this run's clients apart from other runs'.

local head
local sent = 0

---@param args string[]
function init(args)
  head = "GET / HTTP/1.1\r\nHost: fleet\r\nX-Api-Key: " .. args[1] .. "-"
end

---@return string
function request()
  sent = sent + 1
  return head .. sent .. "\r\n\r\n"
end
