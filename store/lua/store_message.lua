-- Stores the next piece of a payload that is too large for pub/sub until its receiver fetches it.
-- This is a script because a plain RPUSH would be refused while Redis is out of memory.
local EXPIRY_SECONDS = 30 -- a receiver that has not fetched it by then is taken to be gone
redis.call('RPUSH', KEYS[1], ARGV[1])
return redis.call('EXPIRE', KEYS[1], EXPIRY_SECONDS)
