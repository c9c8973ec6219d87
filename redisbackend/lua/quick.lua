-- The two commonest requests, for names that nobody else wants: to take one exclusively, and
-- to drop it. They write what serve.lua would, but share most commands among a batch's names.
--
-- The client sorts such requests into batches of their own, with each name once. Each kind has
-- two functions. The first only reads, and returns the requests that need nothing more. The
-- second carries those out, and gives each a number for its reply.

local TAKE = '^%a+ (%S+) (%x+) 1 (%d+) (%d+) 0 (%d+) 0 0 (.*)$'
local DROP = '^%a+ (%S+) (%x+) '
local UNCROWDED = '^anylock1 (%d+) 0$' -- the state key of a name whose side keys are empty

-- Leaves out the requests whose lock key has an entry of the given kind in the ledger.
local function not_in_ledger(server, kind, requests)
  if not server.ledger or #requests == 0 then
    return requests
  end
  local entries, rest = {}, {}
  for i, r in ipairs(requests) do
    entries[i] = kind .. r.lock
  end
  for i, score in ipairs(call('ZMSCORE', server.ledger, unpack(entries))) do
    if not score then
      rest[#rest + 1] = requests[i]
    end
  end
  return rest
end

local function choose_takes(server, batch)
  local requests, keys = {}, {}
  for i = 1, batch.size do
    local lock, name = batch.keys[i], batch.args[2 * i + 3]
    local prefix, id, ttl, stamp, place, client_and_owner = string.match(batch.args[2 * i + 4], TAKE)
    local state = prefix .. 'state:' .. name
    requests[i] = { at = i, lock = lock, state = state, id = id, ttl = ttl, stamp = stamp, place = place, rest = client_and_owner }
    keys[3 * i - 2], keys[3 * i - 1], keys[3 * i] = lock, state, prefix .. 'released-' .. id .. ':' .. name
  end

  local values, free = call('MGET', unpack(keys)), {}
  for i, r in ipairs(requests) do
    local lock, state, released = values[3 * i - 2], values[3 * i - 1], values[3 * i]
    -- On Redlock the stamp is the token that the client proposes.
    local token = REDLOCK and tonumber(r.stamp) or server.micros
    local floor = not state and 0 or tonumber(string.match(state, UNCROWDED))
    if not (lock or released) and floor and accepts_token(server, floor, token) then
      free[#free + 1] = r
    end
  end
  return not_in_ledger(server, 'held ', free)
end

local function take(server, requests, batch)
  local clock = digits(server.micros)
  local state_life = digits(FLOOR_LIFE + (REDLOCK and WINDOW / 1000 or 0) + 1)
  local entries, ttl, trusted_until = {}, nil, nil
  for _, r in ipairs(requests) do
    local token, place = REDLOCK and r.stamp or clock, REDLOCK and r.place or clock
    local record = FORMAT .. r.id .. ' 1 ' .. token .. ' ' .. place .. ' ' .. r.stamp .. ' 0 ' .. r.rest
    -- NX finds a key of another type, which MGET takes for a missing one.
    if call('SET', r.lock, record, 'NX', 'PX', r.ttl) then
      call('SET', r.state, FORMAT .. token .. ' 0', 'PX', state_life)
      if r.ttl ~= ttl then
        ttl, trusted_until = r.ttl, digits(server.now + math.min(r.ttl, server.longest))
      end
      entries[#entries + 1] = trusted_until
      entries[#entries + 1] = 'held ' .. r.lock
      batch.replies[r.at], batch.served = REDLOCK and tonumber(token) or server.micros, batch.served + 1
    end
  end
  if server.ledger and #entries > 0 then
    call('ZADD', server.ledger, unpack(entries))
  end
end

local function choose_drops(server, batch)
  local ids, keys = {}, {}
  for i = 1, batch.size do
    local prefix, id = string.match(batch.args[2 * i + 4], DROP)
    ids[i], keys[2 * i - 1], keys[2 * i] = id, batch.keys[i], prefix .. 'state:' .. batch.args[2 * i + 3]
  end

  -- On Redlock, requests.lua must refuse the ID of a claim that has had other requests than its first.
  local holder = REDLOCK and '^anylock1 (%x+) 1 (%d+) %d+ %2 ' or '^anylock1 (%x+) '
  local values, alone = call('MGET', unpack(keys)), {}
  for i, id in ipairs(ids) do
    local lock, state = values[2 * i - 1], values[2 * i]
    if lock and string.match(lock, holder) == id and (not state or string.find(state, UNCROWDED)) then
      alone[#alone + 1] = { at = i, lock = batch.keys[i] }
    end
  end
  return not_in_ledger(server, 'lost ', alone)
end

local function drop(server, requests, batch)
  local locks, entries = {}, {}
  for i, r in ipairs(requests) do
    locks[i], entries[i], batch.replies[r.at] = r.lock, 'held ' .. r.lock, 0
  end
  batch.served = #requests
  call('DEL', unpack(locks))
  if server.ledger then
    call('ZREM', server.ledger, unpack(entries))
  end
end

-- Serves the requests that it can. If a write fails, it returns the error for the whole batch.
local function serve_quickly(server, batch)
  if batch.kind == 'mixed' or server.left > 0 then
    return nil
  end
  local choose, write = choose_takes, take
  if batch.kind == 'drops' then
    choose, write = choose_drops, drop
  end
  -- A key may be closed to this user. The long path then fails only the request that has it.
  local readable, chosen = pcall(choose, server, batch)
  if not readable or #chosen == 0 then
    return nil
  end
  local written, failure = pcall(write, server, chosen, batch)
  return not written and redis.error_reply(explain(failure))
end
