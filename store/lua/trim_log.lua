-- Deletes the log's entries up to an offset, as a step of a garbage collection. Returns false if the step is refused.
local fencing_token, previous_mark, mark, offset = unpack(ARGV)
if not take_step(fencing_token, previous_mark, mark) then return false end
delete_large_events(KEYS[#KEYS], offset)
redis.call('XTRIM', log, 'MINID', integer(offset + 1))
return true
