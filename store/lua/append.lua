-- Adds an entry to the log, and with the first one makes the graph.
local event, tag, weight, expected, digest, shape, replicas, format, backlog, adds, head, tenure = unpack(ARGV)
local state = redis.call('HMGET', meta, 'digest', 'head', 'tag', 'weight', 'applied_weight')

if tenure ~= '' then
  if not owns(tenure) then return {'fenced'} end
elseif (state[1] or '') ~= expected or (head ~= '' and head ~= state[2]) then
  return {'changed'}
elseif (state[4] or 0) - (state[5] or 0) > tonumber(backlog) then
  return {'behind'}
elseif adds == '1' and full() then
  return {'full'}
end

local offset, total = whole((state[2] or 0) + 1), whole((state[4] or 0) + weight)
redis.call('XADD', log, offset .. '-0', 'event', event, 'at', whole(now()), 'tag', tag, 'after', state[3] or '',
  'weight', total)
redis.call('HSET', meta, 'head', offset, 'tag', tag, 'weight', total)
if not state[1] then redis.call('HSET', meta, 'born', tag, 'format', format) end
if shape ~= '' then redis.call('HSET', meta, 'digest', digest, 'shape', shape, 'replicas', replicas) end
return {'stored', tonumber(offset), serving()}
