-- Serves what is left of a batch. The arguments are:
--
--   1       the client's settings, which script.go explains
--   2       the batch's kind: takes, drops or mixed
--   3       the prefix of the marker's and the ledger's keys
--   4       the marker's value, if the client knows it
--   2i + 3  the name of request i, whose key is KEYS[i]
--   2i + 4  the rest of that request
--
-- The result has a reply for each request: a number from quick.lua, or else { status, number,
-- ms until a recheck, place, permit, rows }. Unless the server was as known, there follows what
-- was looked up: { incarnation, longest quarantine, ms since the last began, the marker's value
-- if the client may rely on it, run ID }. Each list is cut short where the rest says nothing.
-- reply.go is the other end.

local function decode_settings(text, prefix, last_key)
  local importing, node_wait, length, last_longest, seen_before, reading = string.match(text, '^(%d) (%d+) (%d+) (%d+) (%d) (%d) $')
  return {
    importing = importing == '1', node_key = REDLOCK and last_key, node_wait = tonumber(node_wait),
    length = tonumber(length), last_longest = tonumber(last_longest), seen_before = seen_before == '1',
    reading = reading == '1', prefix = prefix,
  }
end

local server = known
if not known then
  local checked, found = pcall(check_server, decode_settings(ARGV[1], ARGV[3], KEYS[#KEYS]))
  local failure = not checked and redis.error_reply(explain(found)) or serve_quickly(found, batch)
  if failure then
    return failure
  end
  server = found
  batch.replies[batch.size + 1] = {
    server.incarnation, server.longest, server.now - server.since,
    server.left == 0 and server.settled_marker or '', server.node and server.node.run_id,
  }
end

for i = 1, batch.size do
  if not batch.replies[i] then
    -- One request's failure must not hide what became of the others.
    local ok, reply = pcall(serve, server, KEYS[i], ARGV[2 * i + 3], ARGV[2 * i + 4])
    batch.replies[i] = ok and reply or { 'error', 0, 0, 0, 0, { explain(reply) } }
  end
end
return batch.replies
