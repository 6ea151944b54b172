-- Adds fields, if any are given, to one hash of an upload, and renews the expiry of all of the upload's keys.
-- KEYS are the hash to write, then the upload's pieces and records. They expire if the import is abandoned.
local target, pieces = KEYS[1], KEYS[2]
local expiry_seconds, begun = unpack(ARGV, 1, 2)
if begun == '1' and redis.call('EXISTS', pieces) == 0 then return 'expired' end
if ARGV[3] then redis.call('HSET', target, unpack(ARGV, 3)) end
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, expiry_seconds) end
return 'stored'
