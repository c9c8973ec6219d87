-- Takes one from the counter KEYS[1] unless it is zero, and returns whether it did.
if tonumber(redis.call('GET', KEYS[1])) <= 0 then
  return 0
end
redis.call('DECR', KEYS[1])
return 1
