-- Adds a name to the list of graphs, with the present time as its score. Returns false if the list is full.
local graphs = KEYS[1]
local name, limit = unpack(ARGV)
if not redis.call('ZSCORE', graphs, name) and redis.call('ZCARD', graphs) >= tonumber(limit) then return false end
redis.call('ZADD', graphs, 'NX', integer(now()), name)
return true
