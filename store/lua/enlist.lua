-- Lists a graph's name, unless the list is full.
local name, limit = unpack(ARGV)
if not redis.call('ZSCORE', KEYS[1], name) and redis.call('ZCARD', KEYS[1]) >= tonumber(limit) then return false end
redis.call('ZADD', KEYS[1], 'NX', whole(now()), name)
return true
