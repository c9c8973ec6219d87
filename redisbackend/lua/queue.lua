-- The queue of one name. Package queue says the same in Go, and the tests compare the two.
--
-- An exclusive holder lives in the lock key alone, so that the common case
-- touches no other structure. Every other claim lives in the side keys.

local GROUP = FORMAT .. 'group' -- the lock key's value while its holders are not exclusive
local RECORD = '^anylock1 (%x+) (%d+) (%d+) (%d+) (%d+) (%d+) (%x+) (.*)$'
local MAX_WAITERS = 100000
local FOREIGN_POLL = 25 -- ms between looks at a holder that will announce nothing
local UNLIMITED = 2 ^ 41
local FEW_PERMITS = 32 -- so few that a search for a free one is short
local FREED_BYTES = 256 -- of the list of permits that were freed last

-- Returns nil for a value that is not a claim's record.
local function decode(value)
  local id, limit, token, place, stamp, permit, client, owner = string.match(value or '', RECORD)
  return id and {
    id = id, limit = limit, token = token, place = place,
    stamp = stamp, permit = permit, client = client, owner = owner,
  }
end

local function encode(c)
  return FORMAT .. table.concat({ c.id, c.limit, c.token, c.place, c.stamp, c.permit, c.client, c.owner }, ' ')
end

local function new_claim(r, place)
  return {
    id = r.id, limit = r.limit, token = '0', place = place,
    stamp = r.stamp, permit = '0', client = r.client, owner = r.owner,
  }
end

local function capacity(c)
  return c.limit == '0' and UNLIMITED or math.min(tonumber(c.limit), UNLIMITED - 1)
end

-- Returns the member and the score at a rank of a sorted set.
local function at(set, rank)
  local found = call('ZRANGE', set, rank, rank, 'WITHSCORES')
  return found[1], tonumber(found[2])
end

local function find(q, id)
  if q.exclusive and q.exclusive.id == id then
    return q.exclusive
  end
  return q.crowded and decode(call('HGET', q.key.claims, id)) or nil
end

local function holds(q, c)
  return c == q.exclusive or q.group and call('ZSCORE', q.key.holders, c.id) ~= false
end

local function expiry(q, c)
  if c == q.exclusive then
    return q.now + call('PTTL', q.key.lock)
  end
  return tonumber(call('ZSCORE', q.key.expiries, c.id)) or q.now
end

-- Returns the ms for which the name may not be granted.
local function quarantine_left(q)
  return math.max(q.server.left, q.lost_until - q.now)
end

-- A user may be allowed no channels. Its waiters then poll.
local function wake(q, c)
  if c and c.id ~= q.caller then
    redis.pcall('PUBLISH', 'anylock:' .. c.client, c.id .. ' ' .. c.token .. (REDLOCK and ' ' .. c.stamp or ''))
  end
end

local function wake_first_waiter(q)
  local id = q.crowded and at(q.key.waiters, 0)
  wake(q, id and find(q, id))
end

local function put(q, c, expires)
  q.claims_changed = true
  if c == q.exclusive then
    call('SET', q.key.lock, encode(c), 'PX', digits(math.max(expires - q.now, 1)))
  else
    call('HSET', q.key.claims, c.id, encode(c))
    call('ZADD', q.key.expiries, expires, c.id)
    q.crowded, q.state_changed = true, true
  end
end

-- Only a Redlock has permits: see permits.lua.
local function drop_permit(q, c)
  if not c or c.permit == '0' then
    return
  end
  call('HDEL', q.key.claims, 'permit:' .. c.permit)
  if capacity(c) > FEW_PERMITS then
    local freed = c.permit .. ' ' .. (call('HGET', q.key.claims, 'freed') or '')
    call('HSET', q.key.claims, 'freed', string.match(string.sub(freed, 1, FREED_BYTES), '.* '))
  end
  c.permit = '0'
end

local function remove(q, id)
  q.claims_changed = true
  if q.exclusive and q.exclusive.id == id then
    call('DEL', q.key.lock)
    q.exclusive = nil
    return
  end
  if call('ZREM', q.key.waiters, id) == 0 then
    drop_permit(q, find(q, id))
    if call('ZREM', q.key.holders, id) == 1 and q.group and call('EXISTS', q.key.holders) == 0 then
      call('DEL', q.key.lock)
      q.group = false
    end
  end
  call('HDEL', q.key.claims, id, 'wants:' .. id)
  call('ZREM', q.key.expiries, id)
  q.state_changed = true
end

-- The admission rule, for a claim that has only the holders ahead of it.
local function fits(q, c)
  if not q.group then
    return not (q.exclusive or q.foreign)
  end
  local _, least = at(q.key.holders, 0)
  return call('ZCARD', q.key.holders) < math.min(capacity(c), math.floor(least or UNLIMITED))
end

local function set_token(q, c, token)
  c.token, q.floor, q.state_changed = digits(token), math.max(q.floor, token), true
end

-- The clock keeps tokens rising when the floor is lost, and the floor keeps them
-- rising when the clock steps back.
local function next_token(q)
  return math.max(q.floor + 1, q.server.micros)
end

local function add_holder(q, c, expires)
  if c.limit == '1' then
    q.exclusive = c
  else
    if not q.group then
      call('SET', q.key.lock, GROUP, 'PX', digits(math.max(expires - q.now, 1)))
      q.group = true
    end
    call('ZADD', q.key.holders, capacity(c), c.id)
  end
  put(q, c, expires)
end

local function add_waiter(q, c, expires)
  c.token, c.permit = '0', '0'
  call('ZADD', q.key.waiters, c.place, c.id)
  put(q, c, expires)
end

-- On Redlock this is only a vote, which has no token until a client proposes one.
local function admit(q, c, expires)
  if not REDLOCK then
    set_token(q, c, next_token(q))
  elseif q.proposal and c.limit == '1' and accepts_token(q.server, q.floor, q.proposal) then
    set_token(q, c, q.proposal)
  end
  add_holder(q, c, expires)
end

-- Hands the name to the waiters that now fit. Each keeps its expiry, so a dead
-- one costs no more as a holder than it did as a waiter.
local function promote(q)
  while q.crowded and not (q.exclusive or q.foreign) and quarantine_left(q) == 0 do
    local id = at(q.key.waiters, 0)
    local c = id and find(q, id)
    if not id or c and not fits(q, c) then
      return
    end
    local expires = c and expiry(q, c)
    remove(q, id)
    if c then
      admit(q, c, expires)
      wake(q, c)
    end
  end
end

-- Adds the claim that r brings, and returns it. It returns nil for a try that
-- would have to wait.
local function join(q, r, place)
  local c = new_claim(r, place)
  local waiting = q.crowded and call('ZCARD', q.key.waiters) or 0
  if waiting == 0 and fits(q, c) then
    admit(q, c, q.now + r.ttl)
  elseif r.op == 'try' then
    return nil
  elseif waiting >= MAX_WAITERS then
    error({ err = 'INVALID the name already has ' .. MAX_WAITERS .. ' waiters, which is the limit' })
  else
    add_waiter(q, c, q.now + r.ttl)
  end
  return c
end

local function overtaken(c, r)
  return tonumber(r.stamp) < tonumber(c.stamp)
end

-- Lets the writes for a claim in the side keys through on a full server. That refuses
-- only a script's first write, and never this one, which changes nothing.
local function allow_writes(q)
  call('HDEL', q.key.claims, '')
end

-- Makes c last r.ttl from now. A request that a later one has overtaken may
-- not shorten what the later one was promised.
local function extend(q, c, r)
  local before, expires = expiry(q, c), q.now + r.ttl
  if overtaken(c, r) then
    expires = math.max(expires, before)
  else
    c.stamp = r.stamp
  end
  if c == q.exclusive then
    -- Like allow_writes, but with no side key, which may have left in a slot's migration.
    call('PEXPIREAT', q.key.lock, digits(math.max(expires, before) + 1))
  else
    allow_writes(q)
  end
  put(q, c, expires)
  if expires < before then
    wake_first_waiter(q) -- its timer is now too long
  end
end

-- Returns how long the waiter c can sleep before something may expire unannounced.
local function recheck(q, c)
  if q.foreign and at(q.key.waiters, 0) == c.id then
    return FOREIGN_POLL
  end
  local _, first = at(q.key.expiries, 0)
  local soonest = math.min(first, q.exclusive and expiry(q, q.exclusive) or first) - q.now
  local left = quarantine_left(q)
  return (left > 0 and math.min(soonest, left) or soonest) + 1
end
