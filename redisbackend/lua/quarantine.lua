-- Keeps a Redlock node from voting while it may have forgotten a lease. The last
-- key is the node's marker, and ARGV[1] the length of the quarantine in ms.

local marker = KEYS[#KEYS]
local since, origin, left

function quarantine()
  if left then
    return left
  end
  read_clock()
  local node = string.match(call('INFO', 'server'), 'run_id:(%x+)')
  local format, run_id
  format, run_id, since, origin = unpack(call('HMGET', marker, 'format', 'run_id', 'since', 'origin'))
  refuse_newer((format or '') .. ' ')

  if run_id ~= node then
    -- A snapshot brings back the marker, but not the leases that came after it.
    if not run_id or not string.find(call('INFO', 'persistence'), 'aof_enabled:1', 1, true) then
      since, origin = digits(now), run_id and 'snapshot' or 'empty'
    end
    call('HSET', marker, 'format', 'anylock1', 'run_id', node, 'since', since, 'origin', origin)
  end

  -- Any other origin names the new set that the node has been part of from the start.
  local doubtful = origin == 'empty' or origin == 'snapshot'
  replies[1], left = node, doubtful and ARGV[1] ~= '0' and math.max(since + ARGV[1] - now, 0) or 0
  return left
end
