-- KEYS: the values by key; the keys. ARGV: the two ends of the range. The answer says whether there may be more.
local keys = redis.call('ZRANGEBYLEX', KEYS[2], ARGV[1], ARGV[2], 'LIMIT', 0, 2000)
if keys[1] then
  redis.call('HDEL', KEYS[1], unpack(keys))
  redis.call('ZREM', KEYS[2], unpack(keys))
end
return #keys == 2000 and 1 or 0
