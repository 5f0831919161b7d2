-- ARGV: the two ends of the range. The answer says whether there may be more.
local was_whole = is_whole()
-- Deleting everything is the way to start again after a loss.
if not was_whole and ARGV[1] == '[' and ARGV[2] == '+' then
  call('HDEL', topic, MARK)
  call('UNLINK', values, order)
  return 0
end
local keys = call('ZRANGEBYLEX', order, ARGV[1], ARGV[2], 'LIMIT', 0, 2000)
if keys[1] then
  call('HDEL', values, unpack(keys))
  call('ZREM', order, unpack(keys))
  if was_whole and call('EXISTS', values) == 0 then
    call('HDEL', topic, MARK)
  end
end
return #keys == 2000 and 1 or 0
