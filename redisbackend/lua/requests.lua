-- The requests that are the same on one primary and on a Redlock node.

local GRACE = 5000 -- ms for which a released ID is refused

-- The functions that serve requests, by name. Those on_queue take q and r, and those
-- on_server take server and r. Each returns a reply, which main.lua describes.
local on_queue, on_server = {}, {}

local function quarantined(q)
  return { 'quarantined', 0, quarantine_left(q), 0, 0, { q.server.left > 0 and q.server.cause or 'evicted' } }
end

-- Keeps the caller's ID from joining or reclaiming for at least life ms.
local function refuse_id(q, life)
  call('DEL', q.key.released) -- lets the next write through on a full server
  call('SET', q.key.released, FORMAT .. 'released', 'PX', digits(math.max(life, GRACE)))
end

function on_queue.release(q, r)
  local c, left = find(q, r.id), quarantine_left(q)
  -- On Redlock a claim's later requests can make it join too, and one may be on its way.
  if left > 0 or not c or REDLOCK then
    refuse_id(q, math.min(left, math.max(q.server.left, q.server.longest)))
  end
  if not c then
    return { left > 0 and not q.released and 'ok' or 'gone' }
  end
  remove(q, r.id)
  q.proposal = tonumber(r.stamp)
  promote(q)
  if q.foreign then
    wake_first_waiter(q) -- it polls for all, and this claim may have been the first
  end
  return { 'ok' }
end

-- Gives a claim the ID that comes as the request's owner.
function on_queue.replace(q, r)
  local c, id = find(q, r.id), r.owner
  if not c then
    return quarantine_left(q) > 0 and quarantined(q) or { 'gone' }
  end
  local expires = expiry(q, c)
  refuse_id(q, math.min(expires - q.now, q.server.longest))
  if c ~= q.exclusive then
    -- After a loss, the claim may be there under both IDs.
    expires = math.max(expires, expiry(q, { id = id }))
    for _, set in ipairs({ q.key.waiters, q.key.holders }) do
      local score = call('ZSCORE', set, c.id)
      call('ZREM', set, c.id, id)
      if score then
        call('ZADD', set, score, id)
      end
    end
    call('HDEL', q.key.claims, c.id)
    call('ZREM', q.key.expiries, c.id)
  end
  c.id = id
  put(q, c, expires)
  return { 'ok' }
end

-- Returns a row for each claim: 'held', 'waiting' or 'foreign', the ms that it
-- has left (negative for no expiry), and its record.
function on_queue.list(q)
  local rows = {}
  if q.exclusive or q.foreign then
    rows = { q.exclusive and 'held' or 'foreign', digits(call('PTTL', q.key.lock)), q.exclusive and encode(q.exclusive) or '' }
  end
  for _, set in ipairs(q.crowded and { q.key.holders, q.key.waiters } or {}) do
    for _, id in ipairs(call('ZRANGE', set, 0, -1)) do
      local c = find(q, id)
      if c then
        table.insert(rows, set == q.key.holders and 'held' or 'waiting')
        table.insert(rows, digits(expiry(q, c) - q.now))
        table.insert(rows, encode(c))
      end
    end
  end
  return { 'ok', 0, quarantine_left(q), 0, 0, rows }
end

local function read_mark(key)
  local value = call('GET', key)
  refuse_newer(value or '')
  return value and tonumber(string.match(value, '^anylock1 (%d+)$'))
end

-- Returns the ledger's copy of a mark whose key is missing, unless that was removed on purpose.
local function evicted_mark(ledger, key)
  local copy = ledger and call('ZSCORE', ledger, 'mark ' .. key)
  if copy and not may_be_evicted(false) then
    call('ZREM', ledger, 'mark ' .. key)
    return nil
  end
  return copy and -tonumber(copy)
end

function on_server.mark(server, r)
  local key = r.key.mark
  local highest = math.max(read_mark(key) or evicted_mark(server.ledger, key) or 0, tonumber(r.number))
  -- Written even if unchanged: WAIT vouches only for its own connection's writes.
  if r.number ~= '0' then
    call('SET', key, FORMAT .. digits(highest))
    if server.ledger then
      call('ZADD', server.ledger, digits(-highest), 'mark ' .. key)
    end
  end
  return server.left > 0 and { 'quarantined', highest, server.left, 0, 0, { server.cause } } or { 'ok', highest }
end

function on_server.unmark(server, r)
  read_mark(r.key.mark)
  call('DEL', r.key.mark)
  if server.ledger then
    call('ZREM', server.ledger, 'mark ' .. r.key.mark)
  end
  return { 'ok' }
end

-- Says which server answers for a key, unless that is a node of a Cluster.
function on_server.identify()
  local alone = string.find(info('cluster'), 'cluster_enabled:0', 1, true)
  return { 'ok', 0, 0, 0, 0, { alone and incarnation(info('replication')) or UNKNOWN } }
end
