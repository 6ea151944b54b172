local born, cause = unpack(ARGV)
if redis.call('HGET', meta, 'born') == born then redis.call('HSET', meta, 'failure', cause) end
