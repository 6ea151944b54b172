-- Stores a payload that is too large for pub/sub until its receiver fetches it.
-- This is a script because a plain SET would be refused while Redis is out of memory.
local EXPIRY_SECONDS = 30 -- a receiver that has not fetched it by then is taken to be gone
return redis.call('SET', KEYS[1], ARGV[1], 'EX', EXPIRY_SECONDS)
