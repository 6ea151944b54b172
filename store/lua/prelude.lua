-- Comes before every script. For a graph's scripts, KEYS are those of `Log.keys`.
-- Lua has no rollback, so each script checks first and writes last. Managed servers refuse INFO in a script.
local meta, readers, log = KEYS[1], KEYS[2], KEYS[3]

local function whole(number) return string.format('%d', number) end

local function now()
  local time = redis.call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Each reader's lease, if it still runs: {expiry, applied offset, first offset that it serves or -1, weight}.
local function leases()
  local stored, live, time = redis.call('HGETALL', readers), {}, now()
  for i = 1, #stored, 2 do
    local lease = cjson.decode(stored[i + 1])
    if lease[1] > time then live[stored[i]] = lease end
  end
  return live
end

-- The workers that answer queries, each followed by the milliseconds left of its lease.
local function serving()
  local list, time = {}, now()
  for name, lease in pairs(leases()) do
    if lease[3] >= 0 then
      list[#list + 1] = name
      list[#list + 1] = lease[1] - time
    end
  end
  return list
end

-- The lowest value in a column of the leases that serve.
local function least(live, column)
  local lowest
  for _, lease in pairs(live) do
    if lease[3] >= 0 then lowest = math.min(lowest or lease[column], lease[column]) end
  end
  return lowest
end

-- The offset up to which the log is in a checkpoint and every reader has applied it.
local function settled(live)
  local offset = tonumber(redis.call('HGET', meta, 'saved') or 0)
  for _, lease in pairs(live) do offset = math.min(offset, lease[2]) end
  return offset
end

-- A tenure is "<worker> <time that it began>". It lasts as long as that worker's lease.
local function in_office(tenure, live) return live[string.match(tenure or '', '%S+')] end

local function owns(tenure) return redis.call('HGET', meta, 'owner') == tenure and in_office(tenure, leases()) end

-- Lets the owner take the next step of a checkpoint or a sweep, unless the step before is no longer the latest.
-- See `Steps` in checkpoints.py. The first step has none before it.
local function take_step(tenure, before, step)
  if not owns(tenure) or (before ~= '' and redis.call('HGET', meta, 'step') ~= before) then return false end
  redis.call('HSET', meta, 'step', step)
  return true
end

-- Whether a later version of ocgl has written to the graph. Then this one must not.
local function newer_than(format) return tonumber(redis.call('HGET', meta, 'format') or 0) > tonumber(format) end

-- Adds an entry to the log, with its fields in the order that `Log.read` expects.
local function add_entry(offset, event, tag, after, weight)
  redis.call('XADD', log, offset .. '-0', 'event', event, 'at', whole(now()), 'tag', tag, 'after', after,
    'weight', weight)
  redis.call('HSET', meta, 'head', offset, 'tag', tag, 'weight', weight)
end
