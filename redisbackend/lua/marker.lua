-- Notices that the server may have forgotten claims, and then keeps it in quarantine.
--
-- Two keys without a TTL serve for that. The marker says which incarnation of the
-- server this is. The ledger lists the names that are held, to show an eviction, and has
-- a copy of each mark.
-- Neither is declared: in a Cluster they lie in another slot of the same node.

local MARKER = '^anylock1 (%S+) (%d+) (%d+) (%d+) (%a+)$'
local UNKNOWN = '-' -- the incarnation of a server that refuses INFO
local REFRESH = 60000 -- ms between notes that the longest quarantine is still in use

local marker = marker_prefix .. 'marker'
local ledger = length ~= '0' and marker_prefix .. 'ledger'
local since, longest = 0, 0 -- when the last quarantine began, and how long it lasts
local left, cause -- what is left of it

local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

-- The replication ID changes with a restart and with a promotion.
local function incarnation(replication)
  return string.match(replication, 'master_replid:(%x+)') or UNKNOWN
end

local function may_have_evicted()
  return string.match(info('stats'), '\nevicted_keys:(%d+)') ~= '0'
end

-- Returns from when a server without a valid marker must be in quarantine, and why. One that
-- has been in use counts from now, so that clients have time to put back what they know.
local function last_loss(replication, in_use)
  local uptime = string.match(info('server'), 'uptime_in_seconds:(%d+)')
  if not uptime then
    return now, 'unmarked'
  end
  local commands = info('commandstats')
  if string.find(commands, 'cmdstat_flush', 1, true) or string.find(commands, 'cmdstat_swapdb', 1, true) then
    return now, 'flushed'
  elseif string.find(replication, 'master_replid2:0*[1-9a-f]') then
    return now, 'promoted'
  elseif in_use then
    return now, 'restarted'
  elseif may_have_evicted() then
    return now, 'unmarked'
  end
  return now - math.max(uptime - 1, 0) * 1000, 'started' -- the uptime is rounded either way
end

-- Drops some of the ledger's entries that are over, and reports whether there is a ledger.
-- Its last entry never ends, and those below zero are marks.
local function sweep_ledger()
  local first = call('ZRANGEBYSCORE', ledger, 0, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  if first[1] and first[1] ~= '' and tonumber(first[2]) < now then
    call('ZREM', ledger, unpack(call('ZRANGEBYSCORE', ledger, 0, now, 'LIMIT', 0, 256)))
  end
  return first[1] ~= nil
end

-- A marker that is missing has no server.
local function read_marker()
  local value = redis.pcall('GET', marker)
  if type(value) == 'table' then
    error({ err = 'NOMARKER ' .. value.err })
  end
  local named, began, most, used, why = string.match(value or '', MARKER)
  if value and not named then
    refuse_newer(value)
  end
  return { server = named, since = tonumber(began) or 0, longest = tonumber(most) or 0, used = tonumber(used) or 0, cause = why }
end

local function write_marker(m)
  call('DEL', marker) -- lets the next write through on a full server
  call('SET', marker, FORMAT .. table.concat({ m.server, digits(m.since), digits(m.longest), digits(now), m.cause }, ' '))
end

-- Reports whether the marker should take this client's length as the longest in use.
local function is_longest(m, own)
  if own == m.longest then
    return now > m.used + REFRESH
  end
  return own > m.longest or now > m.used + m.longest + 2 * REFRESH
end

local function check_marker()
  local m, replication, own = read_marker(), info('replication'), tonumber(length)
  if string.find(replication, 'role:slave', 1, true) then
    error({ err = 'READONLY' })
  end
  local current = incarnation(replication)
  local same_server = m.server and (m.server == current or current == UNKNOWN)

  if not (sweep_ledger() and same_server) then
    m.since, m.cause = last_loss(replication, m.server or seen_before == '1')
    m.server, m.longest = current, math.max(m.longest, own, tonumber(last_longest))
    write_marker(m)
    call('ZADD', ledger, '+inf', '')
  elseif is_longest(m, own) then
    m.longest = own
    write_marker(m)
  elseif m.since > now then -- the clock has been set back
    m.since = now
    write_marker(m)
  end
  since, longest, cause = math.min(m.since, now), m.longest, m.cause
  server[1], server[2], server[3] = current, longest, now - since
end

-- Returns the ms for which this server may not grant.
local function quarantine()
  if left then
    return left
  end
  read_clock()
  if ledger then
    check_marker()
  end
  local own, node = math.max(since + longest - now, 0), node_quarantine and node_quarantine() or 0
  left, cause = math.max(own, node), node > own and 'forgetful' or cause
  return left
end

-- Notes that the name with this lock key is held until expires. The entry ends when the
-- holder's trust does, except that a minimum hold counts in full.
local function enter_in_ledger(lock, expires, lasting)
  if ledger then
    call('ZADD', ledger, 'GT', lasting and expires or math.min(expires, now + longest), 'held ' .. lock)
  end
end

-- Frees a name that has an exclusive holder and nothing else to see to. It does nothing,
-- and says so, if the server or the name is in quarantine.
local function delete_lock(lock)
  if quarantine() > 0 or ledger and call('ZSCORE', ledger, 'lost ' .. lock) then
    return false
  end
  call('DEL', lock)
  if ledger then
    call('ZREM', ledger, 'held ' .. lock)
  end
  return true
end
