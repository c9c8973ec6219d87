-- The requests that are the same on one primary and on a Redlock node.

function ops.release(r)
  load()
  if not find(r.id) then
    call('DEL', key.released) -- lets the next write through on a full server
    call('SET', key.released, FORMAT .. 'released', 'PX', GRACE)
    return { 'gone' }
  end
  remove(r.id)
  promote()
  if foreign then
    wake_head() -- the head polls for all, and this claim may have been it
  end
  return { 'ok' }
end

-- Returns a row for each claim: 'held', 'waiting' or 'foreign', the ms that it
-- has left (negative for no expiry), and its record.
function ops.list()
  load()
  local rows = {}
  if sole or foreign then
    rows = { sole and 'held' or 'foreign', digits(call('PTTL', key.lock)), sole and encode(sole) or '' }
  end
  for _, set in ipairs(crowded and { key.holders, key.waiters } or {}) do
    for _, id in ipairs(call('ZRANGE', set, 0, -1)) do
      local c = find(id)
      if c then
        table.insert(rows, set == key.holders and 'held' or 'waiting')
        table.insert(rows, digits(expiry(c) - now))
        table.insert(rows, encode(c))
      end
    end
  end
  return { 'ok', 0, 0, 0, 0, rows }
end

local function read_mark()
  local value = call('GET', key.mark)
  refuse_newer(value or '')
  return value and tonumber(string.match(value, '^anylock1 (%d+)$')) or 0
end

function ops.mark(r)
  local highest = math.max(read_mark(), tonumber(r.number))
  -- Written even if unchanged: WAIT vouches only for its own connection's writes.
  if r.number ~= '0' then
    call('SET', key.mark, FORMAT .. digits(highest))
  end
  return { 'ok', highest }
end

function ops.unmark()
  read_mark()
  call('DEL', key.mark)
  return { 'ok' }
end
