-- Keeps a Redlock node from voting while it may have forgotten a lease. The last
-- key is the node's marker, and ARGV[1] the length of the quarantine in ms.

local marker = KEYS[#KEYS]
local node = string.match(call('INFO', 'server'), 'run_id:(%x+)')
local format, run_id, since, origin = unpack(call('HMGET', marker, 'format', 'run_id', 'since', 'origin'))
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
local quarantine = doubtful and ARGV[1] ~= '0' and since + ARGV[1] - now or 0

function ops.survey()
  return { 'ok', tonumber(since), math.max(quarantine, 0), 0, 0, { origin } }
end

-- Ends the quarantine of a node that has not lost its data again since the survey.
function ops.found(r)
  if origin == 'empty' and since == r.number then
    call('HSET', marker, 'origin', r.id)
  end
  return { 'ok' }
end

local ANY_TIME = { survey = true, found = true, release = true, unmark = true }

local function serve(r)
  if quarantine <= 0 or ANY_TIME[r.op] then
    return ops[r.op](r)
  elseif r.op == 'mark' then
    ops.mark(r) -- kept for when the node counts again
  end
  return { 'quarantined', 0, quarantine }
end
