-- KEYS: the topic's state; its entries; the first seq of each time, scored by that time.
-- ARGV: the step, then its own. The answer is the state afterwards, and the step's result.
local state, entries, stamps, step = KEYS[1], KEYS[2], KEYS[3], ARGV[1]

local function load()
  local fields = call('HMGET', state, 'id', 'last_seq', 'last_created_at', 'floor', 'floor_created_at',
    'appended_bytes', 'largest_entry', 'archive_location', 'archive_through', 'archive_floor',
    'archive_floor_created_at')
  return (fields[1] or fields[2]) and fields or {}
end

local info = load()
local id, last_seq, floor, archived = info[1], tonumber(info[2]), tonumber(info[4]), tonumber(info[9])
if #info > 0 and not (id and last_seq and floor and tonumber(info[3]) and tonumber(info[6]) and tonumber(info[7])) then
  return { info }
end

-- Redis evicts each key on its own, so the state and the entries must agree on whether there are any. A read of no
-- entries is let through, so that a topic which has lost one of the two can still be described and dropped.
local asks_for_state = step == 'read' and ARGV[3] == '0'
if not asks_for_state and (call('XLEN', entries) > 0) ~= (id ~= nil and last_seq > floor) then
  return evicted()
end

-- The first seq that was created at `time` or later, found without the stamps.
local function bisect(time)
  local low, high = floor + 1, last_seq + 1
  while low < high do
    local middle = math.floor((low + high) / 2)
    local entry = call('XRANGE', entries, text(middle), '+', 'COUNT', 1)[1]
    if entry and tonumber(entry[2][2]) < time then
      low = middle + 1
    else
      high = middle
    end
  end
  return low
end

-- ARGV: the channel to notify, the id and last seq expected, the id if it may create the topic, the entries.
if step == 'append' then
  if (ARGV[3] ~= '' and ARGV[3] ~= id) or (ARGV[4] ~= '' and ARGV[4] ~= (info[2] or '0'))
    or (not id and ARGV[5] == '') then
    return { info, 0 }
  end
  expect_sorted_set(stamps)
  local seq, bytes, largest = last_seq or 0, tonumber(info[6] or 0), tonumber(info[7] or 0)
  local first, created_at = text(seq + 1), text(math.max(clock(), tonumber(info[3] or 0)))
  for at = 6, #ARGV do
    seq, bytes, largest = seq + 1, bytes + #ARGV[at], math.max(largest, #ARGV[at])
    call('XADD', entries, text(seq) .. '-0', 'created_at', created_at, 'payload', ARGV[at])
  end
  if created_at ~= info[3] then
    call('ZADD', stamps, created_at, first)
  end
  if not id then
    call('HSET', state, 'id', ARGV[5], 'floor', 0, 'floor_created_at', 0)
  end
  call('HSET', state, 'last_seq', text(seq), 'last_created_at', created_at, 'appended_bytes', text(bytes),
    'largest_entry', text(largest))
  -- Followers also poll, so a user who may not publish can still append.
  redis.pcall('PUBLISH', ARGV[2], '')
  return { load(), 1 }
elseif not id then
  return { info, step == 'archive' and 0 }

-- ARGV: the cursor, the limit, about how many bytes a page may have.
elseif step == 'read' then
  local after = tonumber(ARGV[2])
  local count = math.min(last_seq - after, math.max(math.floor(ARGV[4] / (info[7] + 64)), 1), tonumber(ARGV[3]))
  return { info, after >= floor and count > 0 and call('XRANGE', entries, text(after + 1), text(after + count)) }

-- ARGV: the time.
elseif step == 'seek' then
  local oldest = call('ZRANGE', stamps, 0, 0)[1]
  local first
  if oldest and tonumber(oldest) <= floor + 1 then
    first = call('ZRANGEBYSCORE', stamps, ARGV[2], '+inf', 'LIMIT', 0, 1)[1]
  else
    -- The stamps of the oldest entries were evicted.
    first = bisect(tonumber(ARGV[2]))
  end
  first = first and math.max(tonumber(first), floor + 1)
  return { info, first and first <= last_seq and first or false }

-- ARGV: the id expected, the seq to trim through.
elseif step == 'trim' then
  local through = math.min(tonumber(ARGV[3]), archived or last_seq)
  if id == ARGV[2] and through > floor then
    expect_sorted_set(stamps)
    local last = call('XREVRANGE', entries, text(through), '-', 'COUNT', 1)[1]
    local created_at = last and last[2][2] or info[5]
    call('XTRIM', entries, 'MINID', text(through + 1))
    -- The stamp of that very time stays, since later entries may share it.
    call('ZREMRANGEBYSCORE', stamps, '-inf', '(' .. created_at)
    call('HSET', state, 'floor', text(through), 'floor_created_at', created_at)
  end
  return { load() }
end

-- The step is 'archive'. ARGV: the id and watermark expected, then the archive's four fields.
if id ~= ARGV[2] or ARGV[3] ~= (info[9] or '') or floor > tonumber(ARGV[5]) then
  return { info, 0 }
end
-- Archiving is how a full Redis gets room. Past maxmemory, it lets a script go on after a write such as this idle one.
call('XTRIM', entries, 'MINID', 0)
call('HSET', state, 'archive_location', ARGV[4], 'archive_through', ARGV[5], 'archive_floor', ARGV[6],
  'archive_floor_created_at', ARGV[7])
return { load(), 1 }
