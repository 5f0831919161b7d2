-- ARGV: the two ends of the range, the limit.
if not is_whole() then
  return evicted()
end
local found = {}
for at, key in ipairs(call('ZRANGEBYLEX', order, ARGV[1], ARGV[2], 'LIMIT', 0, ARGV[3])) do
  found[2 * at - 1], found[2 * at] = key, call('HGET', values, key)
end
return found
