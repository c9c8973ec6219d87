-- What every other file uses. script.go lists the files in order, and
-- docs/stores/redis.md describes the keys. REDLOCK is set before this file.
--
-- The files define constants and functions, and only shortcut.lua and main.lua run anything.
-- All that a function knows comes in its arguments, above all in three tables:
--
--   server   the time, and the state of the quarantine    made in marker.lua or shortcut.lua
--   r        one request, with its keys                   made in serve.lua
--   q        the queue of that request's name             made in load.lua

local FORMAT = 'anylock1 '
local MARKER = '^anylock1 (%S+) (%d+) (%d+) (%d+) (%a+)$'
local FLOOR_LIFE = 4000 -- ms that the last token is kept after the clock has passed it
local WINDOW = 500000 -- µs by which a Redlock's proposed token may differ from this node's clock

local call = redis.call

-- Lua would print a token as 1.8e+15, and some servers would pass a round TTL on as 9e+8.
local function digits(n)
  return string.format('%.0f', n)
end

local function refuse_newer(value)
  local version = string.match(value, '^anylock(%d+) ')
  if version and version ~= '1' then
    error({ err = 'INVALID the stored format is version ' .. version .. ' and this client knows 1: upgrade anylock' })
  end
end

-- Returns nothing from a server that refuses INFO.
local function info(section)
  local text = redis.pcall('INFO', section)
  return type(text) == 'string' and text or ''
end

-- Returns the time in µs and in ms.
local function read_clock()
  local time = call('TIME')
  local micros = time[1] * 1000000 + time[2]
  return micros, math.floor(micros / 1000)
end

-- Reports whether a token may follow floor, the name's last. A floor that has expired was below the window.
local function accepts_token(server, floor, token)
  return token > floor and math.abs(token - server.micros) <= WINDOW
end

-- Returns the text of what pcall has caught.
local function explain(failure)
  return type(failure) == 'table' and failure.err or tostring(failure)
end
