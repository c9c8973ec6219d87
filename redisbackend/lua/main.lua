-- Serves a batch. ARGV[1] has the client's settings, which script.go explains. Each
-- further argument is a request, and starts with the number of keys that it has.
--
-- The result starts with what was looked up about the server: { incarnation, longest
-- quarantine, ms since the last began, run ID }. Then comes a reply for each request:
-- { status, number, ms until a recheck, place, permit, rows }. Each is cut short where
-- the rest says nothing. reply.go is the other end.

local function decode_settings(text, last_key)
  local undeclared, redlock, node_wait, length, last_longest, seen_before, reading, prefix =
    string.match(text, '^(%d) (%d) (%d+) (%d+) (%d+) (%d) (%d) (.*)$')
  return {
    undeclared = tonumber(undeclared), node_key = redlock == '1' and last_key, node_wait = tonumber(node_wait),
    length = tonumber(length), last_longest = tonumber(last_longest), seen_before = seen_before == '1',
    reading = reading == '1', prefix = prefix,
  }
end

-- Returns the text of what pcall has caught.
local function explain(failure)
  return type(failure) == 'table' and failure.err or tostring(failure)
end

local settings = decode_settings(ARGV[1], KEYS[#KEYS])
local last_request = #ARGV - settings.undeclared
for i = last_request + 1, #ARGV do
  table.insert(KEYS, ARGV[i])
end

local checked, server = pcall(check_server, settings)
if not checked then
  return redis.error_reply(explain(server))
end

local replies = { { server.incarnation, server.longest, server.now - server.since, server.node and server.node.run_id } }
local keys_used, serve = 0, nil
for i = 2, last_request do
  -- One request's failure must not hide what became of the others.
  local ok, reply = pcall(serve_quickly, server, KEYS, keys_used, ARGV[i])
  if not (ok and reply) then
    serve = serve or define_serve()
    ok, reply = pcall(serve, server, KEYS, keys_used, ARGV[i])
  end
  if not ok then
    reply = { 'error', 0, 0, 0, 0, { explain(reply) } }
  end
  replies[i] = reply
  keys_used = keys_used + string.sub(ARGV[i], 1, 1)
end
return replies
