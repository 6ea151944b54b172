-- One step of the graph's owner: the arguments of `take_step`, then a command and its arguments, if it has one.
-- The command's key is the last of KEYS.
if not take_step(unpack(ARGV, 1, 3)) then return false end
if ARGV[4] then redis.call(ARGV[4], KEYS[#KEYS], unpack(ARGV, 5)) end
return true
