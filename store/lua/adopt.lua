-- Makes a graph of an import. KEYS end with the graph's pieces and records, then the import's.
local n = #KEYS
if redis.call('EXISTS', meta) == 1 then return 'exists' end
if redis.call('EXISTS', KEYS[n - 1]) == 0 then return 'expired' end
for i = n - 1, n do
  if redis.call('PERSIST', KEYS[i]) == 1 then redis.call('RENAME', KEYS[i], KEYS[i - 2]) end
end
redis.call('HSET', meta, unpack(ARGV))
return 'stored'
