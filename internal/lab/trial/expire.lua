-- Ends the claim in the lock key KEYS[1], as a jump of the clock would. That also passes
-- the time of its entry in the ledger, which would otherwise report the key as lost.
for _, ledger in ipairs(redis.call('KEYS', '*}ledger')) do
  redis.call('ZADD', ledger, 'XX', 1, 'held ' .. KEYS[1])
end
return redis.call('PEXPIRE', KEYS[1], 0)
