-- Returns the fields of `LogStatus`, or false if the graph doesn't exist.
local head, failure, imported, unfinished =
  unpack(redis.call('HMGET', meta, 'head', 'failure', 'imported', 'unfinished'))
if not head then return false end
local leases = live_leases()
local applied = lowest_among_serving(leases, APPLIED) or 0
local finished = low_watermark(leases)
if tonumber(unfinished or 0) > 0 then finished = math.min(finished, unfinished - 1) end
return {
  tonumber(head), serving_workers(), applied, low_watermark(leases), failure or '', tonumber(imported or 0), finished
}
