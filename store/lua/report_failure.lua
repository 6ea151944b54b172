-- Stores why a worker can't follow a graph, unless the graph has since been deleted or replaced.
local incarnation, cause = unpack(ARGV)
if redis.call('HGET', meta, 'born') == incarnation then redis.call('HSET', meta, 'failure', cause) end
