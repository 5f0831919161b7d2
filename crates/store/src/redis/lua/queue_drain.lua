-- KEYS: the items; the count of arrivals. ARGV: the last rank to take.
local items = redis.call('ZRANGE', KEYS[1], 0, ARGV[1])
if items[1] then
  redis.call('ZREMRANGEBYRANK', KEYS[1], 0, ARGV[1])
  if redis.call('EXISTS', KEYS[1]) == 0 then
    redis.call('DEL', KEYS[2])
  end
end
return items
