-- Returns a flat list of the running workers, each followed by 1 if it has memory for another graph and 0 if not.
-- With arguments, it first registers or renews one worker. Expired registrations are removed on the way.
local workers = KEYS[1]
local name, lifetime, has_room = unpack(ARGV)
if name then redis.call('HSET', workers, name, string.format('[%d,%d]', now() + lifetime, has_room)) end
local stored, list, time = redis.call('HGETALL', workers), {}, now()
for i = 1, #stored, 2 do
  local expiry, room = unpack(cjson.decode(stored[i + 1]))
  if expiry > time then
    list[#list + 1] = stored[i]
    list[#list + 1] = room
  else
    redis.call('HDEL', workers, stored[i])
  end
end
return list
