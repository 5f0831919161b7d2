-- KEYS: the stream. ARGV: the two ends of the range, the limit.
if redis.call('EXISTS', KEYS[1]) == 0 then
  return {}
end
local fields, info = redis.call('XINFO', 'STREAM', KEYS[1]), {}
for at = 1, #fields, 2 do
  info[fields[at]] = fields[at + 1]
end
return { redis.call('XRANGE', KEYS[1], ARGV[1], ARGV[2], 'COUNT', ARGV[3]),
  info['first-entry'] and info['first-entry'][1], info['last-generated-id'], info['entries-added'] or false,
  info['length'] }
