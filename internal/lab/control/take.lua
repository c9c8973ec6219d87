-- Takes the lock KEYS[1] for the owner ARGV[1] and ARGV[2] ms, and draws a token
-- from KEYS[2]. Returns 0 if it is busy.
if redis.call('SET', KEYS[1], ARGV[1], 'NX', 'PX', ARGV[2]) then
  return redis.call('INCR', KEYS[2])
end
return 0
