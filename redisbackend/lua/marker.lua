-- Notices that the server may have forgotten claims, and then keeps it in quarantine.
--
-- Two keys without a TTL serve for that. The marker says which incarnation of the
-- server this is. The ledger lists the names that are held, to show an eviction.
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

-- Returns the latest time at which the server can have lost keys, and how.
local function last_loss(replication)
  local uptime = string.match(info('server'), 'uptime_in_seconds:(%d+)')
  if not uptime then
    return now, 'unmarked'
  end
  local started = now - math.max(uptime - 1, 0) * 1000 -- the uptime is rounded either way
  local commands = info('commandstats')
  if string.find(commands, 'cmdstat_flush', 1, true) or string.find(commands, 'cmdstat_swapdb', 1, true) then
    return now, 'flushed'
  elseif string.find(replication, 'master_replid2:0*[1-9a-f]') then
    return now, 'promoted'
  elseif may_have_evicted() or silence ~= '0' and now - silence > started then
    return now, 'unmarked'
  end
  return started, 'started'
end

-- Drops some of the ledger's entries that are over, and reports whether there is a
-- ledger. Its last entry never ends.
local function sweep_ledger()
  local first = call('ZRANGE', ledger, 0, 0, 'WITHSCORES')
  if first[1] and first[1] ~= '' and tonumber(first[2]) < now then
    call('ZREM', ledger, unpack(call('ZRANGEBYSCORE', ledger, '-inf', now, 'LIMIT', 0, 256)))
  end
  return first[1] ~= nil
end

local function check_marker()
  local value = redis.pcall('GET', marker)
  if type(value) == 'table' then
    error({ err = 'NOMARKER ' .. value.err })
  end
  local replication = info('replication')
  if string.find(replication, 'role:slave', 1, true) then
    error({ err = 'READONLY' })
  end
  local own, current = tonumber(length), incarnation(replication)
  local marked, began, most, used, why = string.match(value or '', MARKER)
  if value and not marked then
    refuse_newer(value)
  end
  began, most, used = tonumber(began) or 0, tonumber(most) or 0, tonumber(used) or 0

  local changed = true
  if not sweep_ledger() or not marked or marked ~= current and current ~= UNKNOWN then
    local lost
    lost, why = last_loss(replication)
    if marked == current then
      lost, why = now, 'unmarked' -- the ledger alone is gone
    end
    marked, began, most = current, math.max(lost, began), math.max(most, own, tonumber(last_longest))
    call('ZREM', ledger, '') -- lets the next write through on a full server
    call('ZADD', ledger, '+inf', '')
  elseif own > most or now > used + (own == most and 0 or most + REFRESH) + REFRESH then
    most = own
  else
    changed = began > now -- the clock has been set back
  end
  since, longest, cause = math.min(began, now), most, why
  if changed then
    call('DEL', marker) -- likewise
    call('SET', marker, FORMAT .. table.concat({ marked, digits(since), digits(longest), digits(now), cause }, ' '))
  end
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
