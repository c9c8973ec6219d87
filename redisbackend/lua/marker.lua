-- Notices that the server may have forgotten claims, and then keeps it in quarantine.
--
-- Two keys without a TTL serve for that. The marker says which incarnation of the
-- server this is. The ledger lists the names that are held, to show an eviction, and has
-- a copy of each mark.
-- Neither is declared: in a Cluster they lie in another slot of the same node.

local SWEEP = 256 -- how many of the ledger's entries one call drops
local UNKNOWN = '-' -- the incarnation of a server that refuses INFO
local REFRESH = 60000 -- ms between notes that the longest quarantine is still in use

-- The replication ID changes with a restart and with a promotion.
local function incarnation(replication)
  return string.match(replication, 'master_replid:(%x+)') or UNKNOWN
end

-- A server that refuses INFO is taken to have.
local function has_evicted()
  return string.match(info('stats'), '\nevicted_keys:(%d+)') ~= '0'
end

-- Reports whether a missing key may have been evicted. A restart, a failover and CONFIG RESETSTAT
-- each lose the count, and the first two can lose the memory limit. So a policy that could have
-- taken the key is enough.
local function may_be_evicted(has_ttl)
  local policy = string.match(info('memory'), 'maxmemory_policy:(%a+)')
  return policy == 'allkeys' or policy == 'volatile' and has_ttl or has_evicted()
end

-- Returns from when a server without a valid marker must be in quarantine, and why. One that
-- has been in use counts from now, so that clients have time to put back what they know.
local function last_loss(replication, in_use, now)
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
  elseif may_be_evicted(false) then
    return now, 'unmarked'
  end
  return now - math.max(uptime - 1, 0) * 1000, 'started' -- the uptime is rounded either way
end

-- Drops some of the ledger's entries that are over, and reports whether there is a ledger, and
-- whether it has dropped any. Its last entry never ends, and those below zero are marks.
local function sweep_ledger(ledger, now)
  local first = call('ZRANGEBYSCORE', ledger, 0, '+inf', 'WITHSCORES', 'LIMIT', 0, 1)
  local over = first[1] and first[1] ~= '' and tonumber(first[2]) < now
  if over then
    call('ZREM', ledger, unpack(call('ZRANGEBYSCORE', ledger, 0, now, 'LIMIT', 0, SWEEP)))
  end
  return first[1] ~= nil, over
end

-- A marker that is missing has no incarnation.
local function read_marker(key)
  local value = redis.pcall('GET', key)
  if type(value) == 'table' then
    error({ err = 'NOMARKER ' .. value.err })
  end
  local named, since, longest, used, cause = string.match(value or '', MARKER)
  if value and not named then
    refuse_newer(value)
  end
  return {
    value = value, incarnation = named, since = tonumber(since) or 0,
    longest = tonumber(longest) or 0, used = tonumber(used) or 0, cause = cause,
  }
end

-- Reports whether the marker should take this client's length as the longest in use.
-- A read starts no lease, so it does not note that the length is still in use.
local function is_longest(m, settings, now)
  local length = settings.length
  if length > m.longest or settings.reading then
    return length > m.longest
  elseif length == m.longest then
    return now > m.used + REFRESH
  end
  return now > m.used + m.longest + 2 * REFRESH
end

-- Brings the marker up to date. Returns it, the server's incarnation, and whether there was nothing to see to.
local function check_marker(key, ledger, settings, now)
  local m, replication = read_marker(key), info('replication')
  if string.find(replication, 'role:slave', 1, true) or string.find(replication, 'role:replica', 1, true) then
    error({ err = 'READONLY the server is a replica' })
  end
  local current = incarnation(replication)
  local same_server = m.incarnation and (m.incarnation == current or current == UNKNOWN)
  local has_ledger, swept = settings.reading and call('EXISTS', ledger) == 1, false
  if not has_ledger then
    has_ledger, swept = sweep_ledger(ledger, now)
  end
  local intact = has_ledger and same_server

  if not intact then
    m.since, m.cause = last_loss(replication, m.incarnation or settings.seen_before, now)
    m.incarnation, m.longest = current, math.max(m.longest, settings.length, settings.last_longest)
  elseif is_longest(m, settings, now) then
    m.longest = settings.length
  elseif m.since <= now then
    return m, current, current ~= UNKNOWN and not (settings.reading or swept)
  end
  m.since = math.min(m.since, now) -- the clock may have been set back
  call('DEL', key) -- lets the next write through on a full server
  call('SET', key, FORMAT .. table.concat({ m.incarnation, digits(m.since), digits(m.longest), digits(now), m.cause }, ' '))
  if not intact then
    call('ZADD', ledger, '+inf', '')
  end
  return m, current, false
end

-- Returns the table that the other files call server.
local function check_server(settings)
  local micros, now = read_clock()
  local server = {
    micros = micros, now = now, importing = settings.importing,
    ledger = settings.length > 0 and settings.prefix .. 'ledger', -- its key, unless the quarantine is off
    incarnation = '',
    since = 0, longest = 0, -- when the last quarantine began, and how long it lasts
    left = 0, cause = '', -- what is left of it, and what began it
  }
  if server.ledger then
    local m, current, settled = check_marker(settings.prefix .. 'marker', server.ledger, settings, now)
    server.incarnation, server.since, server.longest, server.cause = current, m.since, m.longest, m.cause
    server.settled_marker = settled and m.value
    server.left = math.max(m.since + m.longest - now, 0)
  end
  if settings.node_key then
    server.node = check_node(settings.node_key, settings.node_wait, now)
    if server.node.left > server.left then
      server.left, server.cause = server.node.left, 'forgetful'
    end
  end
  return server
end
