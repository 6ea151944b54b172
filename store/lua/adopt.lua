-- Makes a graph of an upload, in place of the old graph if it may be replaced.
-- KEYS end with the graph's pieces, records and garbage, then the upload's pieces and records.
local pieces, records, garbage, new_pieces, new_records = unpack(KEYS, 4)
local replace, manifest, incarnation_field, event, tag, weight = unpack(ARGV, 1, 6)
local old_head = redis.call('HGET', meta, 'head')
if old_head and replace ~= '1' then return {'exists'} end
if redis.call('EXISTS', new_pieces) == 0 then return {'expired'} end

-- Offsets go on from the old graph's, so that an offset from before the swap is never taken for one after it.
manifest = cjson.decode(manifest)
manifest.offset = math.max(manifest.offset, tonumber(old_head or 0))
local old_workers, first = serving(), whole(manifest.offset + 1)

redis.call('UNLINK', meta, readers, log, pieces, records, garbage)
if old_head then redis.call('HSET', new_records, incarnation_field, manifest.tag) end
for new, key in pairs({[new_pieces] = pieces, [new_records] = records}) do
  redis.call('PERSIST', new)
  redis.call('RENAME', new, key)
end
redis.call('HSET', meta, 'born', manifest.tag, 'manifest', cjson.encode(manifest), 'saved', whole(manifest.offset),
  'imported', first, unpack(ARGV, 7))
add_entry(first, event, tag, manifest.tag, weight)
return {'stored', tonumber(first), old_workers}
