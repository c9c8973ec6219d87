-- The requests for a store that has one primary for each name.

-- A node that is importing a Cluster slot refuses a command with several keys
-- unless it has them all. For it, the side keys come as the last ARGV[1] arguments.
if ARGV[1] ~= '0' then
  for i = #ARGV - ARGV[1] + 1, #ARGV do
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

-- The rest serves an exclusive holder through the lock key alone. While a Cluster
-- slot migrates, only a script with one key is sure to run.
local function is_sole(r)
  sole, crowded = decode(call('MGET', key.lock)[1]), false
  return find(r.id)
end

function ops.keep(r)
  if not is_sole(r) then
    return { 'gone' }
  end
  extend(sole, r)
  return standing(sole)
end

-- Wakes nobody: the waiters take over at their next renewal.
function ops.leave(r)
  if not is_sole(r) then
    return { 'gone' }
  end
  remove(r.id)
  return { 'ok' }
end

local function serve(r)
  return ops[r.op](r)
end
