-- The requests for one node of a Redlock. A place among the node's holders is
-- only a vote; the client that counts a majority of them holds. vote.go is the
-- other end, and docs/stores/redlock.md gives the reasoning.

local COUNTED = 0.5 -- added to the score of a holder that no permit accounts for

-- A vote has no token until its client proposes one.
function admitted(c)
  c.token, c.permit = '0', '0'
end

local function set_token(c, token)
  c.token, floor, dirty = digits(token), math.max(floor, token), true
end

local function drop_permit(c)
  if c.permit ~= '0' then
    call('HDEL', key.claims, 'permit:' .. c.permit)
    c.permit = '0'
  end
end

local function take_permit(c, permit)
  if call('HSETNX', key.claims, 'permit:' .. digits(permit), c.id) == 0 then
    return false
  end
  c.permit = digits(permit)
  return true
end

-- Returns the permit that goes with c's vote, or 0 if the holders here differ
-- in their limits, or any was counted, so that c must be counted too.
local function choose_permit(c)
  if c == sole then
    return 1
  end
  local limit = capacity(c)
  drop_permit(c)
  call('ZADD', key.holders, limit, c.id)
  local _, least = at(key.holders, 0)
  local _, most = at(key.holders, -1)
  if least ~= limit or most ~= limit then
    return 0
  elseif c.limit == '0' then
    return 1 -- readers need no numbers among themselves
  end
  -- The search starts from the ID, so that the nodes tend to agree.
  local start = tonumber(string.sub(c.id, 1, 7), 16)
  for i = start, start + limit - 1 do
    if take_permit(c, i % limit + 1) then
      return i % limit + 1
    end
  end
  return 0
end

-- Names what keeps r out. If a majority says the same, the name is busy; if not,
-- the votes may only be split. A rival that came later and has no token yet will
-- give way, and counts as nothing.
local function obstacle(r)
  if foreign then
    return { 'foreign' }
  elseif group then
    return { redis.sha1hex(table.concat(call('ZRANGE', key.holders, 0, 63))) }
  elseif tonumber(sole.place) < tonumber(r.place) then
    return { sole.id }
  end
  return { sole.token ~= '0' and sole.id .. sole.token or nil }
end

local function waiting(c, r)
  return { 'waiting', 0, recheck(c), tonumber(c.place), 0, obstacle(r) }
end

-- Gives c's vote back if a waiter has an earlier place. That ends every split,
-- since all nodes agree on who is first.
local function give_way(c)
  if not (crowded and holds(c)) then
    return
  end
  local id, place = at(key.waiters, 0)
  if id and (place < tonumber(c.place) or place == tonumber(c.place) and id < c.id) then
    local expires = expiry(c)
    remove(c.id)
    admitted(c)
    enqueue(c, expires)
  end
end

-- A round of a claim that does not hold yet. Giving back is part of the next
-- round, not a request of its own, and a round that a later request has overtaken
-- does nothing. So nothing late can undo a vote that a grant has counted.
local function round(r)
  load()
  local c = find(r.id)
  if barred() > 0 then
    return quarantined()
  elseif c and overtaken(c, r) then
    return { 'overtaken' }
  elseif c then
    extend(c, r)
    give_way(c)
  elseif released or r.op == 'renew' then
    return { 'gone' }
  elseif not join(r, r.place) then
    return { 'busy', 0, 0, 0, 0, obstacle(r) }
  end
  promote()
  c = find(r.id)
  if not holds(c) then
    return waiting(c, r)
  end

  -- The stamp is the proposed token. A floor that has expired was below the window.
  local token = tonumber(r.stamp)
  if token <= floor or math.abs(token - micros) > WINDOW then
    token = math.max(floor + 1, micros)
  end
  set_token(c, token)
  local permit = choose_permit(c)
  put(c, now + r.ttl)
  return { 'held', token, 0, tonumber(c.place), permit }
end

ops.join, ops.try, ops.renew = round, round, round

-- Renews c's vote with the token and the permit that its client has settled on.
local function seal(c, r)
  set_token(c, tonumber(r.number))
  if c ~= sole and (r.permit == '0' or c.limit ~= '0' and c.permit ~= r.permit) then
    drop_permit(c)
    if r.permit == '0' or not take_permit(c, tonumber(r.permit)) then
      call('ZADD', key.holders, capacity(c) + COUNTED, c.id)
    end
  end
  extend(c, r)
  return { 'held', tonumber(r.number), 0, tonumber(c.place) }
end

-- The second step of a round whose votes disagreed. For a claim that has no
-- permit it lists the other holders, each as its ID and its capacity.
function ops.confirm(r)
  load()
  local c = find(r.id)
  if barred() > 0 then
    return quarantined()
  elseif not c or overtaken(c, r) or not holds(c) then
    return { 'overtaken' }
  end
  local reply = seal(c, r)
  if r.permit == '0' then
    reply[5], reply[6] = 0, {}
    local holders = call('ZRANGE', key.holders, 0, -1, 'WITHSCORES')
    for i = 1, #holders, 2 do
      if holders[i] ~= c.id then
        table.insert(reply[6], holders[i])
        table.insert(reply[6], digits(math.floor(holders[i + 1])))
      end
    end
  end
  return reply
end

-- Renews a holder. Where it has no vote it goes to the front of the queue, so
-- that it gains one and can outlive the loss of another.
function ops.hold(r)
  load()
  local c = find(r.id)
  if not (c and holds(c)) then
    c = reclaim(r) or c
  end
  if not c then
    return { 'gone' }
  elseif not holds(c) then
    extend(c, r)
    call('ZADD', key.waiters, 0, c.id)
    promote()
    c = find(r.id)
  end
  return holds(c) and seal(c, r) or waiting(c, r)
end

-- Brings a claim that a majority has to a node that lacks it.
function ops.restore(r)
  load()
  if not (released or find(r.id)) and barred() == 0 then
    join(r, r.place)
    promote()
  end
  save()
  update_ledger(r.lasting)
  return r.number ~= '0' and ops.hold(r) or { 'ok' }
end

-- The rest concerns the founding of a new set.

function ops.survey()
  return { 'ok', tonumber(node_since), node_left, 0, 0, { origin } }
end

-- Ends the quarantine of a node that has not lost its data again since the survey.
function ops.found(r)
  if origin == 'empty' and node_since == r.number then
    call('HSET', node_key, 'origin', r.id)
  end
  return { 'ok' }
end
