-- Comes before every script. For a graph's scripts, KEYS are those of `Log.keys`.
-- Lua has no rollback, so each script checks first and writes last.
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

local function run_id() return string.match(redis.call('INFO', 'server'), 'run_id:(%x+)') end

-- A tenure is "<worker> <time that it began> <Redis's run id>". It ends with a restart or a failover of
-- Redis, which may have lost the first half of a checkpoint.
local function in_office(tenure, live)
  local worker, run = string.match(tenure or '', '(%S+) %S+ (%S+)')
  return worker and live[worker] and run == run_id()
end

local function owns(tenure) return redis.call('HGET', meta, 'owner') == tenure and in_office(tenure, leases()) end

-- Keeps a fifth of the memory for checkpoints and deletions.
local function full()
  local info = redis.call('INFO', 'memory')
  local function field(name)
    local _, last = string.find(info, '\n' .. name .. ':', 1, true)
    return tonumber(string.match(info, '^%d+', last + 1))
  end
  local limit = field('maxmemory')
  return limit > 0 and field('used_memory') > 0.8 * limit
end
