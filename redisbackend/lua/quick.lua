-- The two commonest requests, when nobody else wants the name: an exclusive claim,
-- and its release. They write what queue.lua would. They are served apart because
-- Redis defines a script's functions anew at each call, which costs more than they do.

local function acquire(k, id, ttl, stamp, place, client_and_owner)
  read_clock()
  local token = micros
  if quarantine then
    token = tonumber(stamp)
    if quarantine() > 0 or math.abs(token - micros) > WINDOW then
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

  local text = quarantine and stamp or digits(token)
  local record = FORMAT .. id .. ' 1 ' .. text .. ' ' .. (quarantine and place or text) .. ' ' .. stamp .. ' 0 ' .. client_and_owner
  -- NX finds a key of another type, which MGET takes for a missing one.
  if not call('SET', KEYS[k + 1], record, 'NX', 'PX', ttl) then
    return nil
  end
  call('SET', KEYS[k + 2], FORMAT .. text .. ' 0', 'PX', math.floor(token / 1000) + FLOOR_LIFE - now + 1)
  return quarantine and { 'held', token, 0, tonumber(place), 1 } or { 'held', token }
end

local function release(k, id)
  local found = call('MGET', KEYS[k + 1], KEYS[k + 2])
  if found[1] and string.sub(found[1], 1, #FORMAT + #id + 1) == FORMAT .. id .. ' '
    and (not found[2] or string.find(found[2], '^anylock1 %d+ 0$')) then
    call('DEL', KEYS[k + 1])
    return { 'ok' }
  end
end

local function quick(k, request)
  local op, id, limit, ttl, stamp, place, rest = string.match(request, '^7 (%a+) (%x+) (%d+) (%d+) (%d+) 0 (%d+) 0 (.*)$')
  if op == 'release' then
    return release(k, id)
  elseif (op == 'join' or op == 'try') and limit == '1' then
    return acquire(k, id, ttl, stamp, place, rest)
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
