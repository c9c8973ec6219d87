-- The requests for a store that has one primary for each name.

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
  end
  local _, last
  if crowded then
    _, last = at(key.waiters, -1)
  end
  local c = join(r, digits(math.max(micros, (last or 0) + 1)))
  return c and standing(c) or { 'busy' }
end

ops.try = ops.join

function ops.renew(r)
  load()
  local c = find(r.id)
  if not c then
    return { 'gone' }
  end
  extend(c, r)
  return standing(c)
end

-- Renews an exclusive holder through the lock key alone. While a Cluster slot
-- migrates, only a script with one key is sure to be served.
function ops.keep(r)
  sole, crowded = decode(call('MGET', key.lock)[1]), false
  if not find(r.id) then
    return { 'gone' }
  end
  extend(sole, r)
  return standing(sole)
end

local node = ''

local function serve(r)
  return ops[r.op](r)
end
