-- Reads a name's queue before a request, and writes back what sums it up after.

local STATE = '^anylock1 (%d+) ([01])$'
local KEEPS_LEDGER = '^0000' -- how the CLIENT of a claim starts if its release will update the ledger

local function new_queue(server, r)
  return {
    server = server, now = server.now, key = r.key, caller = r.id,
    -- Who has the lock key: one claim, several, or another library.
    exclusive = nil, group = false, foreign = false,
    -- The state key: the last token, and whether the side keys hold claims.
    floor = 0, crowded = false,
    proposal = nil, -- on Redlock, the token that a release proposes for the next holder
    released = false, -- the caller's ID has been released
    held_until = 0, lost_until = 0, -- the ledger's times: until when the name is held, and in quarantine
    state_changed = false, claims_changed = false,
  }
end

-- Returns the keys that last as long as the last claim in the side keys.
local function side_keys(q)
  return { q.key.claims, q.key.waiters, q.key.holders, q.key.expiries, q.group and q.key.lock or nil }
end

local function quarantine_name(q, ends)
  call('ZREM', q.server.ledger, 'lost ' .. q.key.lock) -- lets the next write through on a full server
  call('ZADD', q.server.ledger, ends, 'lost ' .. q.key.lock)
  q.held_until, q.lost_until = ends, ends
end

-- Empties the side keys if the server has evicted only some of them, and reports
-- whether they hold any claims.
local function mend_side_keys(q)
  local holding = call('ZCARD', q.key.holders)
  local placed, timed = holding + call('ZCARD', q.key.waiters), call('ZCARD', q.key.expiries)
  local whole = timed <= placed and (holding > 0 or not q.group)
    and (placed == 0 or timed > 0 and call('EXISTS', q.key.claims) == 1)
  if whole then
    return placed > 0
  end
  for _, key in ipairs(side_keys(q)) do
    call('DEL', key)
  end
  q.group, q.state_changed = false, true
  return false
end

-- Puts the name in quarantine if the ledger shows holders that the keys do not.
local function check_ledger(q, ledger)
  q.held_until = tonumber(call('ZSCORE', ledger, 'held ' .. q.key.lock)) or 0
  q.lost_until = q.held_until > q.now and tonumber(call('ZSCORE', ledger, 'lost ' .. q.key.lock)) or 0
  if q.held_until > math.max(q.lost_until, q.now) and not (q.exclusive or q.group) then
    -- What was removed on purpose needs only the time for its holder to be told.
    quarantine_name(q, may_be_evicted(true) and q.held_until or math.min(q.held_until, q.now + q.server.longest))
    call('ZADD', ledger, q.held_until, 'held ' .. q.key.lock)
  end
end

-- Returns the values of the lock key, the state key and the caller's released key.
local function read_keys(server, key)
  if server.importing then
    -- Such a node refuses a command with several keys unless it has them all.
    return call('MGET', key.lock)[1], call('GET', key.state), call('GET', key.released)
  end
  return unpack(call('MGET', key.lock, key.state, key.released))
end

-- Returns the queue, once the claims that have expired are dropped and their places filled.
local function load(server, r)
  local q = new_queue(server, r)
  local lock, state, released = read_keys(server, r.key)
  q.released, q.group, q.exclusive = released, lock == GROUP, lock and decode(lock) or nil
  -- MGET takes a key of another type, such as Redisson's hash, for a missing one.
  q.foreign = not (q.group or q.exclusive) and (lock or call('EXISTS', q.key.lock) == 1)
  if q.foreign and lock then
    refuse_newer(lock)
  end

  local floor, crowded = string.match(state or '', STATE)
  if state and not floor then
    refuse_newer(state)
  end
  q.floor, q.crowded = tonumber(floor) or 0, mend_side_keys(q)
  q.state_changed = q.state_changed or q.crowded and crowded ~= '1'
  if server.ledger then
    check_ledger(q, server.ledger)
  end
  if not q.crowded then
    return q
  end

  -- Holders are void without the lock key, since another library could have had it.
  for _, id in ipairs(q.group and {} or call('ZRANGE', q.key.holders, 0, -1)) do
    remove(q, id)
  end
  for _, id in ipairs(call('ZRANGEBYSCORE', q.key.expiries, '-inf', q.now - 1)) do
    remove(q, id)
  end
  promote(q)
  return q
end

-- Writes the state key, and makes the side keys last as long as the last claim in them.
local function save_state(q)
  local last = q.crowded and select(2, at(q.key.expiries, -1))
  for _, key in ipairs(last and side_keys(q) or {}) do
    call('PEXPIREAT', key, digits(last + 1))
  end
  if q.crowded and not last then
    call('DEL', q.key.claims) -- it may have notes on permits
  end
  local life = math.max(math.floor(q.floor / 1000) + FLOOR_LIFE, last or 0) - q.now
  if life >= 0 then
    call('SET', q.key.state, FORMAT .. digits(q.floor) .. (last and ' 1' or ' 0'), 'PX', digits(life + 1))
  else
    call('DEL', q.key.state)
  end
end

-- Notes until when the name may be held. A client that keeps no ledger would leave its
-- entry behind, so the name has none while the first holder is of that kind.
local function save_ledger(q, ledger, lasting)
  local first, held = q.exclusive or q.group and find(q, (at(q.key.holders, 0))), 0
  if first and string.find(first.client, KEEPS_LEDGER) then
    local expires = q.exclusive and expiry(q, first) or select(2, at(q.key.expiries, -1))
    held = lasting and expires or math.min(expires, math.max(q.held_until, q.now + q.server.longest))
  end
  held = math.max(held, q.lost_until)
  if held > q.now then
    call('ZADD', ledger, held, 'held ' .. q.key.lock)
  elseif q.held_until > 0 then
    call('ZREM', ledger, 'held ' .. q.key.lock)
  end
end
