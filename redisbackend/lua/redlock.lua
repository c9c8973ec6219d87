-- The requests for one node of a Redlock. To be among the node's holders is
-- only a vote; the client that counts a majority of them holds. redlock_acquire.go is
-- the other end, and docs/stores/redlock.md gives the reasoning.

-- Names what keeps r out. If a majority says the same, the name is busy; if not,
-- the votes may only be split. A rival that came later and has no token yet will
-- give way, and counts as nothing.
local function obstacle(q, r)
  local rival = q.exclusive
  if q.foreign then
    return { 'foreign' }
  elseif q.group then
    return { redis.sha1hex(table.concat(call('ZRANGE', q.key.holders, 0, 63))) }
  elseif not rival then
    return {} -- only a quarantine of the name keeps it out
  elseif tonumber(rival.place) < tonumber(r.place) then
    return { rival.id }
  end
  return { rival.token ~= '0' and rival.id .. rival.token or nil }
end

local function waiting(q, c, r)
  return { 'waiting', 0, recheck(q, c), tonumber(c.place), 0, obstacle(q, r) }
end

-- Gives c's vote back if a waiter has an earlier place. That ends every split,
-- since all nodes agree on who is first.
local function give_way(q, c)
  if not (q.crowded and holds(q, c)) then
    return
  end
  local id, place = at(q.key.waiters, 0)
  if id and (place < tonumber(c.place) or place == tonumber(c.place) and id < c.id) then
    local expires = expiry(q, c)
    remove(q, c.id)
    add_waiter(q, c, expires)
  end
end

-- A round of a claim that does not hold yet. Giving back is part of the next
-- round, not a request of its own, and a round that a later request has overtaken
-- does nothing. So nothing late can undo a vote that a grant has counted.
local function round(q, r)
  local c = find(q, r.id)
  if quarantine_left(q) > 0 then
    return quarantined(q)
  elseif c and overtaken(c, r) then
    return { 'overtaken' }
  elseif c then
    extend(q, c, r)
    give_way(q, c)
  elseif q.released or r.op == 'renew' then
    return { 'gone' }
  elseif not join(q, r, r.place) then
    return { 'busy', 0, 0, 0, 0, obstacle(q, r) }
  end
  promote(q)
  c = find(q, r.id)
  if not holds(q, c) then
    return waiting(q, c, r)
  end

  -- The stamp is the proposed token.
  local token = tonumber(r.stamp)
  if not accepts_token(q.server, q.floor, token) then
    token = next_token(q)
  end
  set_token(q, c, token)
  local permit = choose_permit(q, c, tonumber(r.permit))
  put(q, c, q.now + r.ttl)
  return { 'held', token, 0, tonumber(c.place), permit }
end

on_queue.join, on_queue.try, on_queue.renew = round, round, round

-- Renews c's vote with the token and the permit that its client has settled on.
local function renew_vote(q, c, r)
  set_token(q, c, tonumber(r.number))
  settle_permit(q, c, r.permit)
  extend(q, c, r)
  return { 'held', tonumber(r.number), 0, tonumber(c.place) }
end

-- The second step of a round whose votes disagreed. For a claim that has no
-- permit it lists the other holders, each as its ID and its capacity.
function on_queue.confirm(q, r)
  local c = find(q, r.id)
  if quarantine_left(q) > 0 then
    return quarantined(q)
  elseif not c or overtaken(c, r) or not holds(q, c) then
    return { 'overtaken' }
  end
  local reply = renew_vote(q, c, r)
  if r.permit == '0' then
    reply[5], reply[6] = 0, {}
    local others = call('ZRANGE', q.key.holders, 0, -1, 'WITHSCORES')
    for i = 1, #others, 2 do
      if others[i] ~= c.id then
        table.insert(reply[6], others[i])
        table.insert(reply[6], digits(math.floor(others[i + 1])))
      end
    end
  end
  return reply
end

-- Renews a holder. Where it has no vote it goes to the front of the queue, so
-- that it gains one and can outlive the loss of another.
function on_queue.hold(q, r)
  local c = find(q, r.id)
  if not (c and holds(q, c)) then
    c = reclaim(q, r) or c
  end
  if not c then
    return { 'gone' }
  elseif not holds(q, c) then
    extend(q, c, r)
    call('ZADD', q.key.waiters, 0, c.id)
    promote(q)
    c = find(q, r.id)
  end
  return holds(q, c) and renew_vote(q, c, r) or waiting(q, c, r)
end

-- Brings a claim that a majority has to a node that lacks it.
function on_queue.restore(q, r)
  if not (q.released or find(q, r.id)) and quarantine_left(q) == 0 then
    join(q, r, r.place)
    promote(q)
  end
  return r.number ~= '0' and on_queue.hold(q, r) or { 'ok' }
end

-- The rest concerns the founding of a new set.

function on_server.survey(server)
  return { 'ok', tonumber(server.node.since), server.node.left, 0, 0, { server.node.origin } }
end

-- Ends the quarantine of a node that has not lost its data again since the survey.
function on_server.found(server, r)
  if server.node.origin == 'empty' and server.node.since == r.number then
    call('HSET', server.node.key, 'origin', r.id)
  end
  return { 'ok' }
end
