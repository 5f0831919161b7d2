-- KEYS: the items, all of score 0; the count of arrivals. ARGV: the priority, the time, the payload.
local time = ARGV[2] ~= '' and ARGV[2] or string.format('8%015x', clock())
local arrival = string.format('%016.0f', call('INCR', KEYS[2]))
return call('ZADD', KEYS[1], 0, ARGV[1] .. time .. arrival .. ARGV[3])
