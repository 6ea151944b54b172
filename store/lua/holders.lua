local state = redis.call('HMGET', meta, 'head', 'failure')
return state[1] and {tonumber(state[1]), serving(), settled(leases()), state[2] or ''}
