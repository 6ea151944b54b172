-- Adds an entry to the log, and with the first one makes the graph.
local event, tag, weight, expected, digest, shape, replicas, format, backlog, head, tenure = unpack(ARGV)
local state = redis.call('HMGET', meta, 'digest', 'head', 'tag', 'weight', 'applied_weight', 'format')

if state[6] ~= format and newer_than(format) then
  return {'changed'}
elseif tenure ~= '' then
  if not owns(tenure) then return {'fenced'} end
elseif (state[1] or '') ~= expected or (head ~= '' and head ~= state[2]) then
  return {'changed'}
elseif (state[4] or 0) - (state[5] or 0) > tonumber(backlog) then
  return {'behind'}
end

local offset = whole((state[2] or 0) + 1)
add_entry(offset, event, tag, state[3] or '', whole((state[4] or 0) + weight))
if not state[1] then redis.call('HSET', meta, 'born', tag) end
-- An earlier version of ocgl could misread this entry, so from now on it must refuse the graph.
if state[6] ~= format then redis.call('HSET', meta, 'format', format) end
if shape ~= '' then redis.call('HSET', meta, 'digest', digest, 'shape', shape, 'replicas', replicas) end
return {'stored', tonumber(offset), serving()}
