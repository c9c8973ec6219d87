-- Deletes KEYS[1] if its value is ARGV[1], and returns whether it did.
if redis.call('GET', KEYS[1]) ~= ARGV[1] then
  return 0
end
return redis.call('DEL', KEYS[1])
