-- One write by the graph's owner: its tenure, then a command and its arguments. The key is the last of KEYS.
if not owns(ARGV[1]) then return false end
redis.call(ARGV[2], KEYS[#KEYS], unpack(ARGV, 3))
return true
