-- The requests for a store that has one primary for each name.

-- A node that is importing a Cluster slot refuses a command with several keys
-- unless it has them all. For it, the side keys come as the last extra arguments.
if extra ~= '0' then
  for i = #ARGV - extra + 1, #ARGV do
    table.insert(KEYS, ARGV[i])
    ARGV[i] = nil
  end
  function read()
    return { call('MGET', key.lock)[1], call('GET', key.state), call('GET', key.released) }
  end
end

-- The clock keeps tokens rising when the floor is lost, and the floor keeps them
-- rising when the clock steps back.
function admitted(c)
  floor, dirty = math.max(floor + 1, micros), true
  c.token = digits(floor)
end

local function standing(c)
  if c.token ~= '0' then
    return { 'held', tonumber(c.token) }
  end
  return { 'waiting', 0, recheck(c) }
end

function ops.join(r)
  load()
  if released then
    return { 'gone' }
  elseif barred() > 0 then
    return quarantined()
  end
  local _, last
  if crowded then
    _, last = at(key.waiters, -1)
  end
  local c = join(r, digits(math.max(micros, (last or 0) + 1)))
  return c and standing(c) or { 'busy' }
end

ops.try = ops.join

-- Renews a claim that its client does not know to hold.
function ops.renew(r)
  load()
  local c = find(r.id)
  -- After a loss, claims that came later may have been granted and forgotten. This one stays
  -- for its client to release, since the request may be a late one, from before its grant.
  if not c or tonumber(c.place) < since * 1000 then
    return { 'gone' }
  end
  extend(c, r)
  return standing(c)
end

-- Renews a holder.
function ops.hold(r)
  load()
  local c = find(r.id)
  if c and holds(c) then
    extend(c, r)
  elseif not reclaim(r) then
    return { 'gone' }
  end
  return { 'held', tonumber(r.number) }
end

-- The rest serves an exclusive holder through the lock key alone. While a Cluster
-- slot migrates, only a script with one key is sure to run.
local function is_sole(r)
  sole, crowded = decode(call('MGET', key.lock)[1]), false
  return find(r.id)
end

-- Answers 'gone' to what takes the side keys, and the client then sends a hold. To
-- shorten a lease does, for the first waiter must be told.
function ops.keep(r)
  if not is_sole(r) or now + r.ttl < expiry(sole) then
    return { 'gone' }
  end
  extend(sole, r)
  enter_in_ledger(key.lock, now + r.ttl, r.lasting)
  moved = false
  return { 'held', tonumber(r.number) }
end

-- Wakes nobody: the waiters take over at their next renewal.
function ops.leave(r)
  return { is_sole(r) and delete_lock(key.lock) and 'ok' or 'gone' }
end
