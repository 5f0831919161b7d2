-- KEYS: the values by key; the keys, all of score 0; the state of the topic of the same name, which may not exist.
--
-- Redis evicts each key on its own, and what is left must not pass for the whole. If both keys of the records are gone,
-- only a mark in the topic's state shows that there were any. That protects a table, which has both under one name.
local values, order, topic = KEYS[1], KEYS[2], KEYS[3]
local MARK = 'has_records'

-- Past maxmemory, Redis lets a script go on once it has run a write command. This one changes nothing.
local function allow_past_maxmemory()
  call('ZREMRANGEBYSCORE', order, 1, 1)
end

-- Whether all the values are there. If only their order was lost, it is rebuilt.
local function is_whole()
  local value_count, key_count = call('HLEN', values), call('ZCARD', order)
  if value_count > key_count then
    allow_past_maxmemory()
    for _, key in ipairs(call('HKEYS', values)) do
      call('ZADD', order, 0, key)
    end
    key_count = call('ZCARD', order)
  end
  return value_count == key_count and (value_count > 0 or call('HEXISTS', topic, MARK) == 0)
end

