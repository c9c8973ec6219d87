-- The requests that are the same on one primary and on a Redlock node.

-- Keeps the caller's ID from joining or reclaiming for at least life ms.
local function refuse_id(life)
  call('DEL', key.released) -- lets the next write through on a full server
  call('SET', key.released, FORMAT .. 'released', 'PX', math.max(life, GRACE))
end

function ops.release(r)
  load()
  local c, bar = find(r.id), barred()
  if bar > 0 or not c then
    refuse_id(math.min(bar, math.max(quarantine(), longest)))
  end
  if not c then
    return { bar > 0 and not released and 'ok' or 'gone' }
  end
  remove(r.id)
  promote()
  if foreign then
    wake_head() -- the head polls for all, and this claim may have been it
  end
  return { 'ok' }
end

-- Gives a claim the ID that comes as the request's owner.
function ops.replace(r)
  load()
  local c, id = find(r.id), r.owner
  if not c then
    return barred() > 0 and quarantined() or { 'gone' }
  end
  local expires = expiry(c)
  refuse_id(math.min(expires - now, longest))
  if c ~= sole then
    -- After a loss, the claim may be there under both IDs.
    expires = math.max(expires, expiry({ id = id }))
    for _, set in ipairs({ key.waiters, key.holders }) do
      local score = call('ZSCORE', set, c.id)
      call('ZREM', set, c.id, id)
      if score then
        call('ZADD', set, score, id)
      end
    end
    call('HDEL', key.claims, c.id)
    call('ZREM', key.expiries, c.id)
  end
  c.id = id
  put(c, expires)
  return { 'ok' }
end

-- Returns a row for each claim: 'held', 'waiting' or 'foreign', the ms that it
-- has left (negative for no expiry), and its record.
function ops.list()
  load()
  local rows = {}
  if sole or foreign then
    rows = { sole and 'held' or 'foreign', digits(call('PTTL', key.lock)), sole and encode(sole) or '' }
  end
  for _, set in ipairs(crowded and { key.holders, key.waiters } or {}) do
    for _, id in ipairs(call('ZRANGE', set, 0, -1)) do
      local c = find(id)
      if c then
        table.insert(rows, set == key.holders and 'held' or 'waiting')
        table.insert(rows, digits(expiry(c) - now))
        table.insert(rows, encode(c))
      end
    end
  end
  return { 'ok', 0, barred(), 0, 0, rows }
end

local function read_mark()
  local value = call('GET', key.mark)
  refuse_newer(value or '')
  return value and tonumber(string.match(value, '^anylock1 (%d+)$'))
end

-- Returns the ledger's copy of a mark whose key is missing, unless that was removed on purpose.
local function evicted_mark()
  local copy = ledger and call('ZSCORE', ledger, 'mark ' .. key.mark)
  if copy and not may_have_evicted() then
    call('ZREM', ledger, 'mark ' .. key.mark)
    return nil
  end
  return copy and -tonumber(copy)
end

function ops.mark(r)
  local highest = math.max(read_mark() or evicted_mark() or 0, tonumber(r.number))
  -- Written even if unchanged: WAIT vouches only for its own connection's writes.
  if r.number ~= '0' then
    call('SET', key.mark, FORMAT .. digits(highest))
    if ledger then
      call('ZADD', ledger, digits(-highest), 'mark ' .. key.mark)
    end
  end
  return quarantine() > 0 and quarantined(highest) or { 'ok', highest }
end

function ops.unmark()
  read_mark()
  call('DEL', key.mark)
  if ledger then
    call('ZREM', ledger, 'mark ' .. key.mark)
  end
  return { 'ok' }
end

-- Says which server answers for a key, unless that is a node of a Cluster.
function ops.identify()
  local alone = string.find(info('cluster'), 'cluster_enabled:0', 1, true)
  return { 'ok', 0, 0, 0, 0, { alone and incarnation(info('replication')) or UNKNOWN } }
end
