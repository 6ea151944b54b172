-- Notes why a graph can't be followed, unless it has been deleted or made anew.
local born, cause = unpack(ARGV)
if redis.call('HGET', meta, 'born') == born then redis.call('HSET', meta, 'failure', cause) end
