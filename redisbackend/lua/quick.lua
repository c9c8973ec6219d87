-- The two commonest requests, when nobody else wants the name: an exclusive claim,
-- and its release. They write what queue.lua would. They are served apart because
-- Redis defines a script's functions anew at each call, which costs more than they do.

local function acquire(k, id, ttl, stamp, place, lasting, client_and_owner)
  if quarantine() > 0 or ledger and call('ZSCORE', ledger, 'held ' .. KEYS[k + 1]) then
    return nil
  end
  local redlock, token = node_quarantine ~= nil, micros
  if redlock then
    token = tonumber(stamp)
    if math.abs(token - micros) > WINDOW then
      return nil
    end
  end
  local found = call('MGET', KEYS[k + 1], KEYS[k + 2], KEYS[k + 7])
  if found[1] or found[3] then
    return nil
  elseif found[2] then
    local floor, crowded = string.match(found[2], STATE)
    if crowded ~= '0' or tonumber(floor) >= token then
      return nil
    end
  end

  local text = redlock and stamp or digits(token)
  local record = FORMAT .. id .. ' 1 ' .. text .. ' ' .. (redlock and place or text) .. ' ' .. stamp .. ' 0 ' .. client_and_owner
  -- NX finds a key of another type, which MGET takes for a missing one.
  if not call('SET', KEYS[k + 1], record, 'NX', 'PX', ttl) then
    return nil
  end
  call('SET', KEYS[k + 2], FORMAT .. text .. ' 0', 'PX', math.floor(token / 1000) + FLOOR_LIFE - now + 1)
  enter_in_ledger(KEYS[k + 1], now + ttl, lasting == '1')
  return redlock and { 'held', token, 0, tonumber(place), 1 } or { 'held', token }
end

local function release(k, id)
  local found = call('MGET', KEYS[k + 1], KEYS[k + 2])
  if found[1] and string.sub(found[1], 1, #FORMAT + #id + 1) == FORMAT .. id .. ' '
    and (not found[2] or string.find(found[2], '^anylock1 %d+ 0$')) then
    return delete_lock(KEYS[k + 1]) and { 'ok' }
  end
end

local function quick(k, request)
  local op, id, limit, ttl, stamp, place, lasting, rest = string.match(request, '^7 (%a+) (%x+) (%d+) (%d+) (%d+) 0 (%d+) 0 (%d) (.*)$')
  if op == 'release' then
    return release(k, id)
  elseif (op == 'join' or op == 'try') and limit == '1' then
    return acquire(k, id, ttl, stamp, place, lasting, rest)
  end
end

-- The first request that needs more, or fails, goes to batch.lua with all that follow.
local keys_used = 0
while #KEYS >= keys_used + 7 and #replies < #ARGV do
  local ok, reply = pcall(quick, keys_used, ARGV[#replies + 1])
  if not (ok and reply) then
    break
  end
  replies[#replies + 1], keys_used = reply, keys_used + 7
end
if #replies == #ARGV then
  return replies
end
