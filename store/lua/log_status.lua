-- Returns the fields of `LogStatus`, or false if the graph doesn't exist.
local head, failure, imported = unpack(redis.call('HMGET', meta, 'head', 'failure', 'imported'))
if not head then return false end
local leases = live_leases()
local applied = lowest_among_serving(leases, APPLIED) or 0
return {tonumber(head), serving_workers(), applied, low_watermark(leases), failure or '', tonumber(imported or 0)}
