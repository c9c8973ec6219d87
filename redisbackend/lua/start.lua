-- The start of both scripts; script.go lists the files that follow it.
-- docs/stores/redis.md describes the keys.

local FORMAT = 'anylock1 '
local STATE = '^anylock1 (%d+) ([01])$'
local FLOOR_LIFE = 4000 -- ms that the last token is kept after the clock has passed it
local WINDOW = 500000 -- µs by which a Redlock's proposed token may differ from this node's clock

local call = redis.call
local micros, now

local function read_clock()
  if not now then
    local time = call('TIME')
    micros = time[1] * 1000000 + time[2]
    now = math.floor(micros / 1000)
  end
end

-- Lua would print a token as 1.8e+15.
local function digits(n)
  return string.format('%.0f', n)
end

local function refuse_newer(value)
  local version = string.match(value, '^anylock(%d+) ')
  if version and version ~= '1' then
    error({ err = 'INVALID the stored format is version ' .. version .. ' and this client knows 1: upgrade anylock' })
  end
end

-- ARGV[1] has the client's settings, which script.go explains.
local extra, length, last_longest, seen_before, marker_prefix = string.match(ARGV[1], '^(%d+) (%d+) (%d+) (%d+) (.*)$')

-- The result starts with what was looked up about the server: { incarnation, longest
-- quarantine, ms since the last began, run ID }. Then comes a reply for each request:
-- { status, number, ms until a recheck, place, permit, rows }. Each is cut short where
-- the rest says nothing. request.go is the other end.
local server = { '', 0, 0 }
local replies = { server }

-- Returns the ms for which a Redlock node may not vote. node.lua sets it.
local node_quarantine
