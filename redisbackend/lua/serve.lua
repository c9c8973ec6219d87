-- Serves any request.

local REQUEST = '^(%a+) (%S+) (%x*) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d) (%x*) (.*)$'

-- Takes apart what request.go has put together. key is the lock key, or a mark's.
local function decode_request(key, text)
  local op, prefix, id, limit, ttl, stamp, number, place, permit, lasting, client, owner = string.match(text, REQUEST)
  return {
    op = op, prefix = prefix, id = id, limit = limit, ttl = tonumber(ttl), stamp = stamp,
    number = number, place = place, permit = permit, lasting = lasting == '1', client = client, owner = owner,
    key = { lock = key, mark = key },
  }
end

local function queue_keys(r, name)
  local prefix = r.prefix
  return {
    lock = r.key.lock, state = prefix .. 'state:' .. name, claims = prefix .. 'claims:' .. name,
    waiters = prefix .. 'waiters:' .. name, holders = prefix .. 'holders:' .. name,
    expiries = prefix .. 'expiries:' .. name, released = prefix .. 'released-' .. r.id .. ':' .. name,
  }
end

local function serve(server, key, name, text)
  local r = decode_request(key, text)
  if on_server[r.op] then
    return on_server[r.op](server, r)
  end
  r.key = queue_keys(r, name)
  local q = load(server, r)
  local reply = on_queue[r.op](q, r)
  if q.state_changed then
    save_state(q)
  end
  if q.claims_changed and server.ledger then
    save_ledger(q, server.ledger, r.lasting)
  end
  return reply
end
