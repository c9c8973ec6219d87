-- The two commonest requests, when nobody else wants the name: an exclusive claim,
-- and its release. They write what serve.lua would. They are served apart because
-- Redis defines a script's functions anew at each call, which costs more than they do.

-- A request with a number does not match. So a Redlock's release that must refuse its ID takes the long path.
local QUICK = '^7 (%a+) (%x+) (%d+) (%d+) (%d+) 0 (%d+) 0 (%d) (.*)$'

-- Returns the reply, or nothing if the request needs more. Its keys follow keys[k].
local function serve_quickly(server, keys, k, request)
  local op, id, limit, ttl, stamp, place, lasting, client_and_owner = string.match(request, QUICK)
  local lock, state, released = keys[k + 1], keys[k + 2], keys[k + 7]

  if server.importing then
    return nil
  elseif op == 'release' then
    local found = call('MGET', lock, state)
    local holds = found[1] and string.sub(found[1], 1, #FORMAT + #id + 1) == FORMAT .. id .. ' '
    local alone = not found[2] or string.find(found[2], '^anylock1 %d+ 0$')
    -- On Redlock, requests.lua must refuse the ID of a claim that has had other requests than its first.
    local untouched = not server.node or holds and string.find(found[1], '^anylock1 %x+ 1 (%d+) %d+ %1 ')
    return holds and alone and untouched and delete_lock(server, lock) and { 'ok' }
  elseif op ~= 'join' and op ~= 'try' or limit ~= '1' then
    return nil
  end

  -- On Redlock the stamp is the token that the client proposes.
  local token = server.node and tonumber(stamp) or server.micros
  if server.left > 0 or math.abs(token - server.micros) > WINDOW then
    return nil
  end
  local found = call('MGET', lock, state, released)
  if found[1] or found[3] or server.ledger and call('ZSCORE', server.ledger, 'held ' .. lock) then
    return nil
  elseif found[2] then
    local floor, crowded = string.match(found[2], STATE)
    if crowded ~= '0' or tonumber(floor) >= token then
      return nil
    end
  end

  local text = server.node and stamp or digits(token)
  local record = FORMAT .. id .. ' 1 ' .. text .. ' ' .. (server.node and place or text) .. ' ' .. stamp .. ' 0 ' .. client_and_owner
  -- NX finds a key of another type, which MGET takes for a missing one.
  if not call('SET', lock, record, 'NX', 'PX', ttl) then
    return nil
  end
  call('SET', state, FORMAT .. text .. ' 0', 'PX', math.floor(token / 1000) + FLOOR_LIFE - server.now + 1)
  enter_in_ledger(server, lock, server.now + ttl, lasting == '1')
  return server.node and { 'held', token, 0, tonumber(place), 1 } or { 'held', token }
end
