-- Ends the script early in the usual case: the server is as the client last found it, and quick.lua
-- can serve every request. Redis defines a script's functions anew at each call, and to define
-- and run those that follow would cost more than the requests do.

-- Returns nothing unless the marker has the value known, and is still true. A client knows
-- a value only for a second after a check by marker.lua that found nothing to see to.
local function known_server(prefix, known)
  if known == '' or redis.pcall('GET', prefix .. 'marker') ~= known or call('EXISTS', prefix .. 'ledger') == 0 then
    return nil
  end
  local incarnation, since, longest = string.match(known, MARKER)
  local replication = info('replication')
  if not (string.find(replication, 'role:master', 1, true) and string.find(replication, 'master_replid:' .. incarnation, 1, true)) then
    return nil
  end
  local micros, now = read_clock()
  return {
    micros = micros, now = now, ledger = prefix .. 'ledger',
    since = tonumber(since), longest = tonumber(longest), left = 0,
  }
end

local batch = { kind = ARGV[2], size = (#ARGV - 4) / 2, keys = KEYS, args = ARGV, served = 0, replies = {} }
local known = known_server(ARGV[3], ARGV[4])
if known then
  local failure = serve_quickly(known, batch)
  if failure or batch.served == batch.size then
    return failure or batch.replies
  end
end
