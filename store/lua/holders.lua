local head = redis.call('HGET', meta, 'head')
return head and {tonumber(head), serving()}
