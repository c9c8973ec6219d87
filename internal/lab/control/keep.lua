-- Makes the lock KEYS[1] last ARGV[2] ms if ARGV[1] owns it. Zero frees it.
if redis.call('GET', KEYS[1]) == ARGV[1] then
  return redis.call('PEXPIRE', KEYS[1], ARGV[2])
end
return 0
