-- ARGV: 1 if it may write past maxmemory, and then keys and values in turn.
if not is_whole() then
  return evicted()
end
local needs_mark = call('HEXISTS', topic, MARK) == 0 and call('EXISTS', topic) == 1
if ARGV[1] == '1' then
  allow_past_maxmemory()
end
for at = 2, #ARGV, 2 do
  if call('HSET', values, ARGV[at], ARGV[at + 1]) == 1 then
    call('ZADD', order, 0, ARGV[at])
  end
end
if needs_mark then
  call('HSET', topic, MARK, 1)
end
