local reader, born, lifetime, applied, weight, serve = unpack(ARGV)
local state = redis.call('HMGET', meta, 'born', 'head', 'tag', 'saved', 'owner')
if state[1] ~= born then return false end

local live, time, head = leases(), now(), tonumber(state[2])
-- Writes up to the head were answered without this reader, so it serves only from there on.
local first = -1
if serve == '1' then first = live[reader] and live[reader][3] >= 0 and live[reader][3] or head end
live[reader] = {time + lifetime, tonumber(applied), first}
for _, name in ipairs(redis.call('HKEYS', readers)) do
  if not live[name] then redis.call('HDEL', readers, name) end
end
redis.call('HSET', readers, reader, string.format('[%d,%d,%d]', unpack(live[reader])))

local owner = state[5]
if serve == '1' and not (owner and live[string.match(owner, '%S+')]) then
  owner = reader .. ' ' .. whole(time)
  redis.call('HSET', meta, 'owner', owner)
end
local mine = serve == '1' and string.match(owner, '%S+') == reader
if mine then redis.call('HSET', meta, 'applied_weight', weight) end

local slowest = head
for _, lease in pairs(live) do slowest = math.min(slowest, lease[2]) end
return {head, state[3], tonumber(state[4] or 0), first, mine and owner or '', slowest, full() and 1 or 0, serving()}
