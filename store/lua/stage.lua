-- Adds fields to a hash of an import, which disappears if the import is given up.
if full() then return false end
redis.call('HSET', KEYS[1], unpack(ARGV, 2))
for _, key in ipairs(KEYS) do redis.call('EXPIRE', key, ARGV[1]) end
return true
