-- Lists the running workers, each followed by whether it has room for a graph. With arguments, announces one.
local name, lifetime, room = unpack(ARGV)
if name then redis.call('HSET', KEYS[1], name, string.format('[%d,%d]', now() + lifetime, room)) end
local stored, list, time = redis.call('HGETALL', KEYS[1]), {}, now()
for i = 1, #stored, 2 do
  local expiry, free = unpack(cjson.decode(stored[i + 1]))
  if expiry > time then
    list[#list + 1] = stored[i]
    list[#list + 1] = free
  else
    redis.call('HDEL', KEYS[1], stored[i])
  end
end
return list
