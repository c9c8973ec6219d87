-- The queue of one name.
--
-- An exclusive holder lives in the lock key alone, so that the common case
-- touches no other structure. Every other claim lives in the side keys.

local GROUP = FORMAT .. 'group' -- the lock key's value while its holders are not exclusive
local RECORD = '^anylock1 (%x+) (%d+) (%d+) (%d+) (%d+) (%d+) (%x+) (.*)$'
local GRACE = 5000 -- ms for which a released ID is refused
local MAX_WAITERS = 100000
local FOREIGN_POLL = 25 -- ms between looks at a holder that will announce nothing
local UNLIMITED = 2 ^ 41
local KEEPS_LEDGER = '^0000' -- how the CLIENT of a claim starts if its release will update the ledger

read_clock()

-- The request being served: its keys, and what is known of its name.
local key, caller
local sole, group, foreign -- who has the lock key: one claim, several, or another library
local floor, crowded -- the last token, and whether the side keys hold claims
local dirty -- the state key is behind floor or crowded
local released -- the caller's ID has been released
local entry, lost_until -- the ledger's times for the name: until when it is held, and in quarantine
local moved -- the ledger is behind the claims

local admitted -- called with each claim that comes to hold; single.lua or redlock.lua sets it
local ops = {}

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

local function capacity(c)
  return c.limit == '0' and UNLIMITED or math.min(tonumber(c.limit), UNLIMITED - 1)
end

-- Returns the member and the score at a rank of a sorted set.
local function at(set, rank)
  local found = call('ZRANGE', set, rank, rank, 'WITHSCORES')
  return found[1], tonumber(found[2])
end

local function find(id)
  if sole and sole.id == id then
    return sole
  end
  return crowded and decode(call('HGET', key.claims, id)) or nil
end

local function holds(c)
  return c == sole or group and call('ZSCORE', key.holders, c.id) ~= false
end

-- A user may be allowed no channels. Its waiters then poll.
local function wake(c)
  if c and c.id ~= caller then
    redis.pcall('PUBLISH', 'anylock:' .. c.client, c.id .. ' ' .. c.token)
  end
end

local function wake_head()
  local id = crowded and at(key.waiters, 0)
  wake(id and find(id))
end

local function expiry(c)
  if c == sole then
    return now + call('PTTL', key.lock)
  end
  return tonumber(call('ZSCORE', key.expiries, c.id)) or now
end

local function put(c, expires)
  moved = true
  if c == sole then
    call('SET', key.lock, encode(c), 'PX', math.max(expires - now, 1))
  else
    call('HSET', key.claims, c.id, encode(c))
    call('ZADD', key.expiries, expires, c.id)
    crowded, dirty = true, true
  end
end

local function remove(id)
  moved = true
  if sole and sole.id == id then
    call('DEL', key.lock)
    sole = nil
    return
  end
  if call('ZREM', key.waiters, id) == 0 then
    local c = find(id)
    if c and c.permit ~= '0' then
      call('HDEL', key.claims, 'permit:' .. c.permit)
    end
    if call('ZREM', key.holders, id) == 1 and group and call('EXISTS', key.holders) == 0 then
      call('DEL', key.lock)
      group = false
    end
  end
  call('HDEL', key.claims, id)
  call('ZREM', key.expiries, id)
  dirty = true
end

-- The admission rule, for a claim that has only the holders ahead of it.
local function fits(c)
  if not group then
    return not (sole or foreign)
  end
  local _, least = at(key.holders, 0)
  return call('ZCARD', key.holders) < math.min(capacity(c), math.floor(least or UNLIMITED))
end

-- Returns the ms for which the name may not be granted.
local function barred()
  return math.max(quarantine(), lost_until - now)
end

local function quarantined(number)
  return { 'quarantined', number or 0, barred(), 0, 0, { quarantine() > 0 and cause or 'evicted' } }
end

-- Makes a holder of c.
local function seat(c, expires)
  if c.limit == '1' then
    sole = c
  else
    if not group then
      call('SET', key.lock, GROUP, 'PX', math.max(expires - now, 1))
      group = true
    end
    call('ZADD', key.holders, capacity(c), c.id)
  end
  put(c, expires)
end

local function admit(c, expires)
  admitted(c)
  seat(c, expires)
end

local function enqueue(c, expires)
  call('ZADD', key.waiters, c.place, c.id)
  put(c, expires)
end

-- Hands the name to the waiters that now fit. Each keeps its expiry, so a dead
-- one costs no more as a holder than it did as a waiter.
local function promote()
  while crowded and not (sole or foreign) and barred() == 0 do
    local id = at(key.waiters, 0)
    local c = id and find(id)
    if not id or c and not fits(c) then
      return
    end
    local expires = c and expiry(c)
    remove(id)
    if c then
      admit(c, expires)
      wake(c)
    end
  end
end

local function read()
  return call('MGET', key.lock, key.state, key.released)
end

local function bar_until(time)
  call('ZREM', ledger, 'lost ' .. key.lock) -- lets the next write through on a full server
  call('ZADD', ledger, time, 'lost ' .. key.lock)
  lost_until = time
end

-- Empties the side keys if the server has evicted only some of them, and reports
-- whether they hold any claims.
local function mend_side_keys()
  local holding = call('ZCARD', key.holders)
  local placed, timed = holding + call('ZCARD', key.waiters), call('ZCARD', key.expiries)
  local whole = timed <= placed and (holding > 0 or not group)
    and (placed == 0 or timed > 0 and call('EXISTS', key.claims) == 1)
  if whole then
    return placed > 0
  end
  for _, side in ipairs({ key.claims, key.waiters, key.holders, key.expiries, group and key.lock or nil }) do
    call('DEL', side)
  end
  group, dirty = false, true
  return false
end

-- Puts the name in quarantine if the ledger shows holders that the keys do not.
local function check_ledger()
  entry = ledger and tonumber(call('ZSCORE', ledger, 'held ' .. key.lock)) or 0
  lost_until = entry > now and tonumber(call('ZSCORE', ledger, 'lost ' .. key.lock)) or 0
  if entry > math.max(lost_until, now) and not (sole or group) then
    -- What was removed on purpose needs only the time for its holder to be told.
    entry = may_have_evicted() and entry or math.min(entry, now + longest)
    bar_until(entry)
    call('ZADD', ledger, entry, 'held ' .. key.lock)
  end
end

-- Reads the name's state, drops the claims that have expired and fills their places.
local function load()
  local values = read()
  local lock, state = values[1], values[2]
  released, dirty = values[3], false

  group, sole = lock == GROUP, lock and decode(lock) or nil
  -- MGET takes a key of another type, such as Redisson's hash, for a missing one.
  foreign = not (group or sole) and (lock or call('EXISTS', key.lock) == 1)
  if foreign and lock then
    refuse_newer(lock)
  end

  local last, flag = string.match(state or '', STATE)
  if state and not last then
    refuse_newer(state)
  end
  floor, crowded = tonumber(last) or 0, mend_side_keys()
  dirty = dirty or crowded and flag ~= '1'
  check_ledger()
  if not crowded then
    return
  end

  -- Holders are void without the lock key, since another library could have had it.
  for _, id in ipairs(group and {} or call('ZRANGE', key.holders, 0, -1)) do
    remove(id)
  end
  for _, id in ipairs(call('ZRANGEBYSCORE', key.expiries, '-inf', now - 1)) do
    remove(id)
  end
  promote()
end

-- Makes the side keys last as long as the last claim in them.
local function save()
  if not dirty then
    return
  end
  local _, last
  if crowded then
    _, last = at(key.expiries, -1)
  end
  if last then
    for _, side in ipairs({ key.claims, key.waiters, key.holders, key.expiries, group and key.lock or nil }) do
      call('PEXPIREAT', side, last + 1)
    end
  end
  local life = math.max(math.floor(floor / 1000) + FLOOR_LIFE, last or 0) - now
  if life >= 0 then
    call('SET', key.state, FORMAT .. digits(floor) .. (last and ' 1' or ' 0'), 'PX', life + 1)
  else
    call('DEL', key.state)
  end
end

-- Notes until when the name may be held. A client that keeps no ledger would leave its
-- entry behind, so the name has none while the first holder is of that kind.
local function update_ledger(lasting)
  if not (ledger and moved) then
    return
  end
  local first, held = sole or group and find((at(key.holders, 0))), 0
  if first and string.find(first.client, KEEPS_LEDGER) then
    local expires = sole and expiry(sole) or select(2, at(key.expiries, -1))
    held = lasting and expires or math.min(expires, math.max(entry, now + longest))
  end
  held = math.max(held, lost_until)
  if held > now then
    call('ZADD', ledger, held, 'held ' .. key.lock)
  elseif entry > 0 then
    call('ZREM', ledger, 'held ' .. key.lock)
  end
end

local function new_claim(r, place)
  return {
    id = r.id, limit = r.limit, token = '0', place = place,
    stamp = r.stamp, permit = '0', client = r.client, owner = r.owner,
  }
end

-- Adds the claim that r brings, and returns it. It returns nil for a try that
-- would have to wait.
local function join(r, place)
  local c = new_claim(r, place)
  local waiting = crowded and call('ZCARD', key.waiters) or 0
  if waiting == 0 and fits(c) then
    admit(c, now + r.ttl)
  elseif r.op == 'try' then
    return nil
  elseif waiting >= MAX_WAITERS then
    error({ err = 'INVALID the name already has ' .. MAX_WAITERS .. ' waiters, which is the limit' })
  else
    enqueue(c, now + r.ttl)
  end
  return c
end

local function overtaken(c, r)
  return tonumber(r.stamp) < tonumber(c.stamp)
end

-- Makes c last r.ttl from now. A request that a later one has overtaken may
-- not shorten what the later one was promised.
local function extend(c, r)
  local before, expires = expiry(c), now + r.ttl
  if overtaken(c, r) then
    expires = math.max(expires, before)
  else
    c.stamp = r.stamp
  end
  -- A full server refuses only a script's first write, and never this one.
  call('PEXPIREAT', c == sole and key.lock or key.claims, math.max(expires, before) + 1)
  put(c, expires)
  if expires < before then
    wake_head() -- its timer is now too long
  end
end

-- Returns how long the waiter c can sleep before something may expire unannounced.
local function recheck(c)
  if foreign and at(key.waiters, 0) == c.id then
    return FOREIGN_POLL
  end
  local _, first = at(key.expiries, 0)
  local soonest = math.min(first, sole and expiry(sole) or first) - now
  return (barred() > 0 and math.min(soonest, barred()) or soonest) + 1
end
