-- Shared functions, which `RedisClient.script` puts in front of every script.
--
-- Redis can't roll a script back, so each script makes all of its checks before its first write.
-- No script may call INFO or CONFIG, because managed servers refuse them in scripts.

-- The scripts that work on a graph get `GraphLog.keys` as their first three keys.
local meta, readers, log = KEYS[1], KEYS[2], KEYS[3]

-- A lease is stored in `readers` as a JSON list. These are the positions of its fields.
local EXPIRY = 1 -- in milliseconds of Redis's clock
local APPLIED = 2 -- the offset up to which the reader has applied the log
local SERVES_FROM = 3 -- the offset from which the reader may answer queries, or -1 if it doesn't serve
local WEIGHT = 4 -- the log's total weight up to APPLIED

-- Formats a number as an integer. By itself, Lua would write a large one with an exponent.
local function integer(number) return string.format('%d', number) end

-- Returns Redis's time in milliseconds.
local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Returns the leases that have not expired, by the name of their reader.
local function live_leases()
  local stored, leases, time = redis.call('HGETALL', readers), {}, now()
  for i = 1, #stored, 2 do
    local lease = cjson.decode(stored[i + 1])
    if lease[EXPIRY] > time then leases[stored[i]] = lease end
  end
  return leases
end

-- Returns a flat list of the workers that serve the graph, each followed by the milliseconds left of its lease.
local function serving_workers()
  local list, time = {}, now()
  for name, lease in pairs(live_leases()) do
    if lease[SERVES_FROM] >= 0 then
      list[#list + 1] = name
      list[#list + 1] = lease[EXPIRY] - time
    end
  end
  return list
end

-- Returns the lowest value of one field among the leases of the serving workers, or nil if there are none.
local function lowest_among_serving(leases, field)
  local lowest
  for _, lease in pairs(leases) do
    if lease[SERVES_FROM] >= 0 then lowest = math.min(lowest or lease[field], lease[field]) end
  end
  return lowest
end

-- Returns the offset up to which garbage may be collected: the log is in a checkpoint, and every reader has
-- applied it.
local function low_watermark(leases)
  local offset = tonumber(redis.call('HGET', meta, 'saved') or 0)
  for _, lease in pairs(leases) do offset = math.min(offset, lease[APPLIED]) end
  return offset
end

-- A fencing token is "<worker> <time at which it became the owner>". It is valid while that worker has a lease.
local function worker_of(fencing_token) return string.match(fencing_token or '', '%S+') end

local function is_owner(fencing_token)
  return redis.call('HGET', meta, 'owner') == fencing_token and live_leases()[worker_of(fencing_token)]
end

-- Returns whether the owner may take the next step of a checkpoint or a garbage collection, and if so stores the
-- step's mark. The mark of the step before must still be the latest; for the first step it is empty.
-- `CheckpointSteps` in checkpoints.py says why.
local function take_step(fencing_token, previous_mark, mark)
  if not is_owner(fencing_token) then return false end
  if previous_mark ~= '' and redis.call('HGET', meta, 'step') ~= previous_mark then return false end
  redis.call('HSET', meta, 'step', mark)
  return true
end

-- Returns whether a later version of ocgl has written to the graph, in which case this version must not.
local function stored_format_is_newer(format)
  return tonumber(redis.call('HGET', meta, 'format') or 0) > tonumber(format)
end

-- Adds an entry to the log and moves the head. `GraphLog.read` relies on the order of the entry's fields.
local function add_entry(offset, event, tag, previous_tag, total_weight)
  redis.call('XADD', log, offset .. '-0', 'event', event, 'at', integer(now()), 'tag', tag, 'after', previous_tag,
    'weight', total_weight)
  redis.call('HSET', meta, 'head', offset, 'tag', tag, 'weight', total_weight)
end

-- Deletes the pieces of the large events up to an offset. `index` is the sorted set that lists their keys.
local function delete_large_events(index, offset)
  for _, key in ipairs(redis.call('ZRANGEBYSCORE', index, '-inf', offset)) do redis.call('UNLINK', key) end
  redis.call('ZREMRANGEBYSCORE', index, '-inf', offset)
end
