-- The requests for a store that has one primary for each name.

local function held_or_waiting(q, c)
  if c.token ~= '0' then
    return { 'held', tonumber(c.token) }
  end
  return { 'waiting', 0, recheck(q, c) }
end

function on_queue.join(q, r)
  if q.released then
    return { 'gone' }
  elseif quarantine_left(q) > 0 then
    return quarantined(q)
  end
  local last = q.crowded and select(2, at(q.key.waiters, -1)) or 0
  local c = join(q, r, digits(math.max(q.server.micros, last + 1)))
  return c and held_or_waiting(q, c) or { 'busy' }
end

on_queue.try = on_queue.join

-- Renews a claim that its client does not know to hold.
function on_queue.renew(q, r)
  local c = find(q, r.id)
  -- After a loss, claims that came later may have been granted and forgotten. This one stays
  -- for its client to release, since the request may be a late one, from before its grant.
  if not c or tonumber(c.place) < q.server.since * 1000 then
    return { 'gone' }
  end
  extend(q, c, r)
  return held_or_waiting(q, c)
end

-- Renews a holder.
function on_queue.hold(q, r)
  local c = find(q, r.id)
  if c and holds(q, c) then
    extend(q, c, r)
  elseif not reclaim(q, r) then
    return { 'gone' }
  end
  return { 'held', tonumber(r.number) }
end

-- The rest serves an exclusive holder through the lock key alone. While a Cluster
-- slot migrates, only a script with one key is sure to run.
local function load_lock_key(server, r)
  local q = new_queue(server, r)
  q.exclusive = decode(call('MGET', r.key.lock)[1])
  return q, find(q, r.id)
end

-- Notes that the name with this lock key is held until expires. The entry ends when the
-- holder's trust does, except that a minimum hold counts in full.
local function enter_in_ledger(server, lock, expires, lasting)
  if server.ledger then
    call('ZADD', server.ledger, 'GT', lasting and expires or math.min(expires, server.now + server.longest), 'held ' .. lock)
  end
end

-- Frees a name that has an exclusive holder and nothing else to see to. It does nothing,
-- and says so, if the server or the name is in quarantine.
local function delete_lock(server, lock)
  if server.left > 0 or server.ledger and call('ZSCORE', server.ledger, 'lost ' .. lock) then
    return false
  end
  call('DEL', lock)
  if server.ledger then
    call('ZREM', server.ledger, 'held ' .. lock)
  end
  return true
end

-- Answers 'gone' to what takes the side keys, and the client then sends a hold. To
-- shorten a lease does, for the first waiter must be told.
function on_server.keep(server, r)
  local q, c = load_lock_key(server, r)
  if not c or q.now + r.ttl < expiry(q, c) then
    return { 'gone' }
  end
  extend(q, c, r)
  enter_in_ledger(server, r.key.lock, q.now + r.ttl, r.lasting)
  return { 'held', tonumber(r.number) }
end

-- Wakes nobody: the waiters take over at their next renewal.
function on_server.leave(server, r)
  local _, c = load_lock_key(server, r)
  return { c and delete_lock(server, r.key.lock) and 'ok' or 'gone' }
end
