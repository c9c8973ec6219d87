-- Keeps a Redlock node that has lost data from voting for the longest TTL, unless the
-- whole set is new. The last key is the node's record, and extra that time in ms.

local node_key = KEYS[#KEYS]
local node_since, origin, node_left

function node_quarantine()
  local node = string.match(call('INFO', 'server'), 'run_id:(%x+)')
  local format, run_id
  format, run_id, node_since, origin = unpack(call('HMGET', node_key, 'format', 'run_id', 'since', 'origin'))
  refuse_newer((format or '') .. ' ')

  if run_id ~= node then
    -- A snapshot brings back the record, but not the leases that came after it.
    if not run_id or not string.find(call('INFO', 'persistence'), 'aof_enabled:1', 1, true) then
      node_since, origin = digits(now), run_id and 'snapshot' or 'empty'
    end
    call('HSET', node_key, 'format', 'anylock1', 'run_id', node, 'since', node_since, 'origin', origin)
  end

  -- Any other origin names the new set that the node has been part of from the start.
  local doubtful = origin == 'empty' or origin == 'snapshot'
  server[4], node_left = node, doubtful and extra ~= '0' and math.max(node_since + extra - now, 0) or 0
  return node_left
end
