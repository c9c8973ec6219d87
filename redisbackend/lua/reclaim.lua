-- Makes a holder again of a claim that the server has forgotten.

local function holders(q)
  local all = { q.exclusive }
  for _, id in ipairs(q.group and call('ZRANGE', q.key.holders, 0, -1) or {}) do
    table.insert(all, find(q, id))
  end
  return all
end

-- The admission rule, among the claims that came back in this quarantine. Any other
-- may have been released, and the release forgotten.
local function has_room(q, c)
  local count, least = 0, capacity(c)
  for _, other in ipairs(fits(q, c) and {} or holders(q)) do
    if tonumber(other.place) >= q.server.since * 1000 then
      count, least = count + 1, math.min(least, capacity(other))
    end
  end
  return count < least
end

-- Returns the claim, or nil if it may not come back.
local function reclaim(q, r)
  -- A server that has never evicted lacks a key because somebody removed it on purpose.
  local forgotten = q.server.left > 0 or q.lost_until > q.now and has_evicted()
  if not forgotten or q.released or q.foreign then
    return nil
  end
  local c, token = new_claim(r, digits(q.server.micros)), tonumber(r.number)
  local rivals = (q.exclusive or c.limit == '1') and holders(q)
  if not (rivals or has_room(q, c)) then
    return nil
  end
  for _, rival in ipairs(rivals or {}) do
    if tonumber(rival.token) >= token then
      return nil
    end
  end

  call('DEL', q.key.released) -- lets the next write through on a full server
  for _, rival in ipairs(rivals or {}) do
    remove(q, rival.id)
  end
  if find(q, c.id) then
    remove(q, c.id)
  end
  if c.limit == '1' and q.lost_until > q.now + q.server.longest then
    -- This is the minimum hold that was lost, and it speaks for itself again.
    quarantine_name(q, q.now + q.server.longest)
  end
  set_token(q, c, token)
  add_holder(q, c, q.now + r.ttl)
  return c
end
