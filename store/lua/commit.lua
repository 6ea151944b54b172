-- Makes a checkpoint the graph's. The last of KEYS lists the records that each checkpoint made obsolete.
local tenure, before, step, offset, tag, manifest, obsolete, format = unpack(ARGV)
local entry = redis.call('XRANGE', log, offset, offset)[1]
if not (entry and entry[2][6] == tag) or newer_than(format) or not take_step(tenure, before, step) then
  return false
end
if obsolete ~= '' then redis.call('HSET', KEYS[#KEYS], offset, obsolete) end
redis.call('HSET', meta, 'manifest', manifest, 'saved', offset, 'format', format)
return true
