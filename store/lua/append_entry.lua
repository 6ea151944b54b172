-- Appends an entry to a graph's log. The first entry creates the graph. `GraphLog.append` explains the arguments.
local event, tag, weight, expected_digest = unpack(ARGV, 1, 4)
local new_digest, new_schema, replicas = unpack(ARGV, 5, 7) -- all empty if the schema stays as it is
local format, max_backlog, expected_head, fencing_token = unpack(ARGV, 8, 11)
local large_events, pieces, piece_count = KEYS[4], KEYS[5], ARGV[12] -- only if `event` refers to pieces
local digest, head, head_tag, total_weight, applied_weight, stored_format =
  unpack(redis.call('HMGET', meta, 'digest', 'head', 'tag', 'weight', 'applied_weight', 'format'))

if stored_format ~= format and stored_format_is_newer(format) then
  return {'changed'}
elseif fencing_token ~= '' then
  if not is_owner(fencing_token) then return {'fenced'} end
elseif (digest or '') ~= expected_digest or (expected_head ~= '' and expected_head ~= head) then
  return {'changed'}
elseif (total_weight or 0) - (applied_weight or 0) > tonumber(max_backlog) then
  return {'behind'}
elseif pieces and redis.call('LLEN', pieces) ~= tonumber(piece_count) then -- some have expired or were lost
  return {'changed'}
end

local offset = integer((head or 0) + 1)
add_entry(offset, event, tag, head_tag or '', integer((total_weight or 0) + weight))
if pieces then
  redis.call('PERSIST', pieces)
  redis.call('ZADD', large_events, offset, pieces)
end
-- The tag of a graph's first entry is its incarnation.
if not digest then redis.call('HSET', meta, 'born', tag) end
-- An earlier version of ocgl could misread this entry, so from now on it must refuse the graph.
if stored_format ~= format then redis.call('HSET', meta, 'format', format) end
if new_schema ~= '' then redis.call('HSET', meta, 'digest', new_digest, 'shape', new_schema, 'replicas', replicas) end
return {'stored', tonumber(offset), serving_workers()}
