-- Adds the next piece of a large value (see large_values.py).
-- This is a script so that the key never lacks its expiry, and so that it can run while Redis is out of memory.
local EXPIRY_SECONDS = 30 -- a sender or a receiver that has not gone on by then is taken to be gone
redis.call('RPUSH', KEYS[1], ARGV[1])
return redis.call('EXPIRE', KEYS[1], EXPIRY_SECONDS)
