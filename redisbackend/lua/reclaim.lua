-- Makes a holder again of a claim that the server has forgotten.

local function holders()
  local all = { sole }
  for _, id in ipairs(group and call('ZRANGE', key.holders, 0, -1) or {}) do
    table.insert(all, find(id))
  end
  return all
end

-- The admission rule, among the claims that came back in this quarantine. Any other
-- may have been released, and the release forgotten.
local function has_room(c)
  local count, least = 0, capacity(c)
  for _, other in ipairs(fits(c) and {} or holders()) do
    if tonumber(other.place) >= since * 1000 then
      count, least = count + 1, math.min(least, capacity(other))
    end
  end
  return count < least
end

-- Returns the claim, or nil if it may not come back.
local function reclaim(r)
  -- A server that has never evicted lacks a key because somebody removed it on purpose.
  local forgotten = quarantine() > 0 or lost_until > now and may_have_evicted()
  if not forgotten or released or foreign then
    return nil
  end
  local c, token = new_claim(r, digits(micros)), tonumber(r.number)
  local rivals = (sole or c.limit == '1') and holders()
  if not (rivals or has_room(c)) then
    return nil
  end
  for _, rival in ipairs(rivals or {}) do
    if tonumber(rival.token) >= token then
      return nil
    end
  end

  call('DEL', key.released) -- lets the next write through on a full server
  for _, rival in ipairs(rivals or {}) do
    remove(rival.id)
  end
  if find(c.id) then
    remove(c.id)
  end
  if c.limit == '1' and lost_until > now + longest then
    -- This is the minimum hold that was lost, and it speaks for itself again.
    entry = now + longest
    bar_until(entry)
  end
  c.token, floor, dirty = r.number, math.max(floor, token), true
  seat(c, now + r.ttl)
  return c
end
