-- Stores a checkpoint's manifest, which makes it the graph's checkpoint. Returns false if that is refused.
local garbage = KEYS[#KEYS]
local fencing_token, previous_mark, mark, offset, tag, manifest, obsolete_records, format, unfinished = unpack(ARGV)

-- A failover may have lost the entry at which the checkpoint was taken, or put another at its offset.
local TAG = 6 -- the position of the tag among an entry's fields and values
local entry = redis.call('XRANGE', log, offset, offset)[1]
if not (entry and entry[2][TAG] == tag) then return false end
if stored_format_is_newer(format) or not take_step(fencing_token, previous_mark, mark) then return false end

if obsolete_records ~= '' then redis.call('HSET', garbage, offset, obsolete_records) end
redis.call('HSET', meta, 'manifest', manifest, 'saved', offset, 'format', format, 'unfinished', unfinished)
return true
