-- KEYS: the values by key; the keys, all of score 0. ARGV: keys and values in turn.
expect_sorted_set(KEYS[2])
for at = 1, #ARGV, 2 do
  if call('HSET', KEYS[1], ARGV[at], ARGV[at + 1]) == 1 then
    call('ZADD', KEYS[2], 0, ARGV[at])
  end
end
