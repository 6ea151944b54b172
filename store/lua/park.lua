-- Keeps a large message for its reader. As a script, it runs even when Redis is out of memory.
return redis.call('SET', KEYS[1], ARGV[1], 'EX', 30)
