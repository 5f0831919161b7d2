-- KEYS: the values by key; the keys. ARGV: the two ends of the range, the limit.
local found = {}
for at, key in ipairs(redis.call('ZRANGEBYLEX', KEYS[2], ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])) do
  found[2 * at - 1], found[2 * at] = key, redis.call('HGET', KEYS[1], key)
end
return found
