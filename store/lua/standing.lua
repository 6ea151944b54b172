-- The fields of `Standing`, if the graph exists.
local state, live = redis.call('HMGET', meta, 'head', 'failure', 'imported'), leases()
return state[1] and
  {tonumber(state[1]), serving(), least(live, 2) or 0, settled(live), state[2] or '', tonumber(state[3] or 0)}
