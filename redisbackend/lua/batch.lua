-- Serves the rest of a batch. After ARGV[1], each request has one argument and as
-- many keys as it says.

local REQUEST = '^(%d) (%a+) (%x*) (%d+) (%d+) (%d+) (%d+) (%d+) (%d+) (%d) (%x*) (.*)$'

local function run(r)
  quarantine()
  local reply = ops[r.op](r)
  save()
  update_ledger(r.lasting)
  return reply
end

local k = keys_used
for i = #replies + 1, #ARGV do
  local keys, op, id, limit, ttl, stamp, number, place, permit, lasting, client, owner = string.match(ARGV[i], REQUEST)
  if keys == '7' then
    key = {
      lock = KEYS[k + 1], state = KEYS[k + 2], claims = KEYS[k + 3], waiters = KEYS[k + 4],
      holders = KEYS[k + 5], expiries = KEYS[k + 6], released = KEYS[k + 7],
    }
  else
    key = { lock = KEYS[k + 1], mark = KEYS[k + 1] }
  end
  k, caller, dirty, moved, lost_until = k + keys, id, false, false, 0

  -- One request's failure must not hide what became of the others.
  local ok, reply = pcall(run, {
    op = op, id = id, limit = limit, ttl = tonumber(ttl), stamp = stamp,
    number = number, place = place, permit = permit, lasting = lasting == '1', client = client, owner = owner,
  })
  if not ok then
    local cause = type(reply) == 'table' and reply.err or tostring(reply)
    -- A replica has written nothing. Told so, the driver drops its connection, and
    -- the next one may reach the new primary.
    if string.find(cause, 'READONLY', 1, true) then
      return redis.error_reply("READONLY You can't write against a read only replica.")
    end
    reply = { 'error', 0, 0, 0, 0, { cause } }
  end
  replies[i] = reply
end
return replies
