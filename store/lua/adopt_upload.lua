-- Turns an uploaded export file into the graph, in one step. An existing graph is replaced only on request.
-- After the named arguments come the fields and values to set in `meta`.
local pieces, records, garbage, large_events, uploaded_pieces, uploaded_records = unpack(KEYS, 4)
local replace, manifest, incarnation_field, event, tag, weight = unpack(ARGV, 1, 6)
local old_head = redis.call('HGET', meta, 'head')
if old_head and replace ~= '1' then return {'exists'} end
if redis.call('EXISTS', uploaded_pieces) == 0 then return {'expired'} end

-- Offsets go on from the old graph's, so that an offset from before the swap is never taken for one after it.
manifest = cjson.decode(manifest)
manifest.offset = math.max(manifest.offset, tonumber(old_head or 0))
local first_offset = integer(manifest.offset + 1)
local incarnation = manifest.tag
local old_workers = serving_workers()

delete_large_events(large_events, '+inf')
redis.call('UNLINK', meta, readers, log, pieces, records, garbage)
if old_head then redis.call('HSET', uploaded_records, incarnation_field, incarnation) end
for uploaded, key in pairs({[uploaded_pieces] = pieces, [uploaded_records] = records}) do
  redis.call('PERSIST', uploaded)
  redis.call('RENAME', uploaded, key)
end
redis.call('HSET', meta, 'born', incarnation, 'manifest', cjson.encode(manifest), 'saved', integer(manifest.offset),
  'imported', first_offset, unpack(ARGV, 7))
add_entry(first_offset, event, tag, incarnation, weight)
return {'stored', tonumber(first_offset), old_workers}
