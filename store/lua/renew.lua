-- Takes or renews a reader's lease, and the graph if it has no owner. Gives the fields of `Lease`.
local reader, born, lifetime, applied, weight, loaded = unpack(ARGV)
local state = redis.call('HMGET', meta, 'born', 'head', 'tag', 'saved', 'owner')
if state[1] ~= born then return false end
local live, time, head, owner = leases(), now(), tonumber(state[2]), state[5]

-- A reader joins those that serve once it holds none of them up. Writes up to the head were
-- answered without it, so it serves only from there on.
local first = -1
if loaded == '1' then
  if live[reader] then first = live[reader][3] end
  if first < 0 and tonumber(applied) >= (least(live, 2) or 0) then first = head end
end
local vacant = not in_office(owner, live)
live[reader] = {time + lifetime, tonumber(applied), first, tonumber(weight)}
for _, name in ipairs(redis.call('HKEYS', readers)) do
  if not live[name] then redis.call('HDEL', readers, name) end
end
redis.call('HSET', readers, reader, string.format('[%d,%d,%d,%d]', unpack(live[reader])))

if vacant then
  owner = first >= 0 and reader .. ' ' .. whole(time) or ''
  redis.call('HSET', meta, 'owner', owner)
end
if first >= 0 then redis.call('HSET', meta, 'applied_weight', whole(least(live, 4))) end

local answering = {}
for name, lease in pairs(live) do
  if 0 <= lease[3] and lease[3] <= lease[2] then answering[#answering + 1] = name end
end
if #answering > 0 then redis.call('HDEL', meta, 'failure') end
local tenure = string.match(owner, '%S+') == reader and owner or ''
return {head, state[3], tonumber(state[4] or 0), first, tenure, settled(live), answering}
