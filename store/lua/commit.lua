-- Makes a checkpoint the graph's. The last of KEYS lists the records that each checkpoint made obsolete.
local tenure, offset, tag, manifest, obsolete = unpack(ARGV)
local entry = redis.call('XRANGE', log, offset, offset)[1]
if not (owns(tenure) and entry and entry[2][6] == tag) then return false end
if obsolete ~= '' then redis.call('HSET', KEYS[#KEYS], offset, obsolete) end
redis.call('HSET', meta, 'manifest', manifest, 'saved', offset)
return true
