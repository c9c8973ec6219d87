-- Keeps a Redlock node that may have lost data from voting, unless the whole set is new.

-- Returns the node's record, with the ms for which it may not vote. That is wait after a loss.
local function check_node(key, wait, now)
  local run_id = string.match(call('INFO', 'server'), 'run_id:(%x+)')
  local format, recorded_id, since, origin = unpack(call('HMGET', key, 'format', 'run_id', 'since', 'origin'))
  refuse_newer((format or '') .. ' ')

  if recorded_id ~= run_id then
    -- A snapshot brings back the record, but not the votes that came after it. An append-only
    -- file can lack the last ones too, and a script cannot ask how often it was synced.
    since, origin = digits(now), recorded_id and 'snapshot' or 'empty'
    call('HSET', key, 'format', 'anylock1', 'run_id', run_id, 'since', since, 'origin', origin)
  end

  -- Any other origin names the new set that the node has been part of from the start.
  local doubtful = origin == 'empty' or origin == 'snapshot'
  local left = doubtful and wait > 0 and math.max(since + wait - now, 0) or 0
  return { key = key, run_id = run_id, since = since, origin = origin, left = left }
end
