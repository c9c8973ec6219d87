-- Serves any request.

local REQUEST = '^(%d) (%a+) (%x*) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d) (%x*) (.*)$'

-- A request is one argument, which request.go explains. Its keys follow keys[k].
local function decode_request(keys, k, request)
  local count, op, id, limit, ttl, stamp, number, place, permit, lasting, client, owner = string.match(request, REQUEST)
  return {
    op = op, id = id, limit = limit, ttl = tonumber(ttl), stamp = stamp,
    number = number, place = place, permit = permit, lasting = lasting == '1', client = client, owner = owner,
    key = count ~= '7' and { lock = keys[k + 1], mark = keys[k + 1] } or {
      lock = keys[k + 1], state = keys[k + 2], claims = keys[k + 3], waiters = keys[k + 4],
      holders = keys[k + 5], expiries = keys[k + 6], released = keys[k + 7],
    },
  }
end

local function serve(server, keys, k, request)
  local r = decode_request(keys, k, request)
  if on_server[r.op] then
    return on_server[r.op](server, r)
  end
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
