-- Runs one command on the last of KEYS, if the caller still owns the graph and its previous step was not lost.
-- Without a command, it only stores the step's mark. Returns false if the step is refused.
local fencing_token, previous_mark, mark, command = unpack(ARGV, 1, 4)
if not take_step(fencing_token, previous_mark, mark) then return false end
if command then redis.call(command, KEYS[#KEYS], unpack(ARGV, 5)) end
return true
