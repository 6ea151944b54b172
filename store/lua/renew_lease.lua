-- Takes or renews a reader's lease, and makes the reader the owner if the graph has none.
-- Returns the fields that `leases.renew` puts into a `Lease`, or false if this incarnation of the graph is gone.
local reader, incarnation, lifetime, applied, weight, loaded = unpack(ARGV)
local stored_incarnation, head, head_tag, checkpoint_offset, owner =
  unpack(redis.call('HMGET', meta, 'born', 'head', 'tag', 'saved', 'owner'))
if stored_incarnation ~= incarnation then return false end
head, applied = tonumber(head), tonumber(applied)
local leases, time = live_leases(), now()

-- Writes wait for every serving worker, so a reader joins them only once it is no further behind than the
-- slowest. The writes up to the head were acknowledged without it, so it may answer only from there on.
local serves_from = -1
if loaded == '1' then
  if leases[reader] then serves_from = leases[reader][SERVES_FROM] end
  if serves_from < 0 and applied >= (lowest_among_serving(leases, APPLIED) or 0) then serves_from = head end
end

-- This is checked before the renewal: an owner whose lease has expired must get a new fencing token.
local has_owner = leases[worker_of(owner)]
leases[reader] = {time + lifetime, applied, serves_from, tonumber(weight)}
for _, name in ipairs(redis.call('HKEYS', readers)) do
  if not leases[name] then redis.call('HDEL', readers, name) end
end
redis.call('HSET', readers, reader, string.format('[%d,%d,%d,%d]', unpack(leases[reader])))

if not has_owner then
  owner = serves_from >= 0 and reader .. ' ' .. integer(time) or ''
  redis.call('HSET', meta, 'owner', owner)
end
-- Appends measure the backlog from this weight.
if serves_from >= 0 then redis.call('HSET', meta, 'applied_weight', integer(lowest_among_serving(leases, WEIGHT))) end

local answering = {}
for name, lease in pairs(leases) do
  if 0 <= lease[SERVES_FROM] and lease[SERVES_FROM] <= lease[APPLIED] then answering[#answering + 1] = name end
end
if #answering > 0 then redis.call('HDEL', meta, 'failure') end

local fencing_token = worker_of(owner) == reader and owner or ''
return {head, head_tag, tonumber(checkpoint_offset or 0), serves_from, fencing_token, low_watermark(leases), answering}
