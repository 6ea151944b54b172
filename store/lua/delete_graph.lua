-- Deletes all of a graph's keys. The last of KEYS is the index of its large events.
delete_large_events(KEYS[#KEYS], '+inf')
return redis.call('UNLINK', unpack(KEYS))
