-- Counts a hold by ARGV[1] in the hash KEYS[1] for ARGV[2] ms, unless another has
-- the key. Returns whether it did.
local key, holder, ttl = KEYS[1], ARGV[1], ARGV[2]
if redis.call('HEXISTS', key, holder) == 0 and redis.call('EXISTS', key) == 1 then
  return 0
end
redis.call('HINCRBY', key, holder, 1)
return redis.call('PEXPIRE', key, ttl)
