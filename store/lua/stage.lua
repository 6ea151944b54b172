-- Adds fields, if any are given, to a hash of an import, which disappears if the import is given up.
-- KEYS are that hash, then all of the import's.
local seconds, begun = unpack(ARGV, 1, 2)
if begun == '1' and redis.call('EXISTS', KEYS[2]) == 0 then return 'expired' end
if ARGV[3] then redis.call('HSET', KEYS[1], unpack(ARGV, 3)) end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, seconds) end
return 'stored'
