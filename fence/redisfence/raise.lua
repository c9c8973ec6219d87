-- Raises the fence KEYS[1] to the token ARGV[1], and returns the highest token.
--
-- Tokens are compared as decimal strings, since Lua's numbers round above 2^53.
-- An equal token writes nothing, or a holder would trip its own WATCH.
local token = ARGV[1]
local highest = redis.call('GET', KEYS[1])

if highest and (#highest > #token or (#highest == #token and highest >= token)) then
  return highest
end
redis.call('SET', KEYS[1], token)
return token
