-- A semaphore's numbered permits on one node of a Redlock. A holder's score says how it is
-- accounted for: it is its limit if the holder has its permit here, or else one of these more.

local DISPLACED = 0.25 -- a majority gave it a permit that another claim has here
local COUNTED = 0.5 -- it has no permit anywhere
local FIRST_PROBES = 8

local function take_permit(q, c, permit)
  if call('HSETNX', q.key.claims, 'permit:' .. digits(permit), c.id) == 0 then
    return false
  end
  c.permit = digits(permit)
  return true
end

-- Returns the set of permits that are kept for displaced holders, or nothing if one is not known.
local function reserved_permits(q, limit)
  local reserved = {}
  for _, id in ipairs(call('ZRANGEBYSCORE', q.key.holders, limit + DISPLACED, limit + DISPLACED)) do
    local permit = tonumber(call('HGET', q.key.claims, 'wants:' .. id))
    if not permit then
      return nil
    end
    reserved[permit] = true
  end
  return reserved
end

local function coprime(a, b)
  while b > 0 do
    a, b = b, a % b
  end
  return a == 1
end

-- Returns a function that gives each permit in turn. The order comes from the ID, so
-- the nodes tend to agree, and two claims seldom want the same.
local function probe_order(id, limit)
  local last, step = tonumber(string.sub(id, 1, 7), 16), tonumber(string.sub(id, 8, 14), 16) + 1
  while not coprime(step, limit) do
    step = step + 1
  end
  return function()
    last = (last + step) % limit
    return last + 1
  end
end

-- Returns the permits that were freed last, in an order that comes from the ID.
local function freed_permits(q, id, limit)
  local freed, factor = {}, tonumber(string.sub(id, 15, 18), 16) + 1
  for permit in string.gmatch(call('HGET', q.key.claims, 'freed') or '', '%d+') do
    if tonumber(permit) <= limit then
      table.insert(freed, tonumber(permit))
    end
  end
  table.sort(freed, function(a, b) return a * factor % 65537 < b * factor % 65537 end)
  return freed
end

-- Gives c a free permit and returns it, or 0. If the client has proposed one, that comes first.
local function find_permit(q, c, proposed, reserved)
  local function take(permit)
    return not reserved[permit] and take_permit(q, c, permit)
  end
  if proposed > 0 and take(proposed) then
    return proposed
  end
  local limit = capacity(c)
  local next_permit = probe_order(c.id, limit)
  for probes = 0, limit - 1 do
    -- Nearly all are taken, so to go on would be a long search.
    for _, permit in ipairs(probes == FIRST_PROBES and freed_permits(q, c.id, limit) or {}) do
      if take(permit) then
        return permit
      end
    end
    local permit = next_permit()
    if take(permit) then
      return permit
    end
  end
  return 0
end

-- Returns the permit that goes with c's vote, or 0 if the holders here differ
-- in their limits, or any was counted, so that c must be counted too.
local function choose_permit(q, c, proposed)
  if c == q.exclusive then
    return 1
  end
  local limit = capacity(c)
  drop_permit(q, c)
  call('ZADD', q.key.holders, limit, c.id)
  local _, least = at(q.key.holders, 0)
  local _, most = at(q.key.holders, -1)
  if least ~= limit or most > limit + DISPLACED then
    return 0
  elseif c.limit == '0' then
    return 1 -- readers need no numbers among themselves
  end
  local reserved = most == limit and {} or reserved_permits(q, limit)
  return reserved and find_permit(q, c, proposed, reserved) or 0
end

-- Accounts for the holder c by the permit that its client has settled on, which is '0' for none.
local function settle_permit(q, c, permit)
  if c == q.exclusive or permit ~= '0' and (c.limit == '0' or c.permit == permit) then
    return
  end
  allow_writes(q)
  drop_permit(q, c)
  local score = capacity(c)
  if permit == '0' then
    score = score + COUNTED
  elseif not take_permit(q, c, tonumber(permit)) then
    call('HSET', q.key.claims, 'wants:' .. c.id, permit)
    score = score + DISPLACED
  end
  call('ZADD', q.key.holders, score, c.id)
end

