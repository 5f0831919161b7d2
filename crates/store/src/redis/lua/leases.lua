-- KEYS: the leases, each its token in 16 digits and then its value; their expiries; the last token.
-- ARGV: the step, the id, a value or token, the TTL.
local leases, expiries, step, id = KEYS[1], KEYS[2], ARGV[1], ARGV[2]
local now = clock()

local function live(name)
  local lease, expires_at = call('HGET', leases, name), tonumber(call('ZSCORE', expiries, name))
  if lease and expires_at and now < expires_at then
    return lease, expires_at
  end
end

if step == 'reclaim' then
  local expired = call('ZRANGEBYSCORE', expiries, '-inf', text(now), 'LIMIT', 0, 1000)
  if expired[1] then
    call('HDEL', leases, unpack(expired))
    call('ZREM', expiries, unpack(expired))
  end
  return #expired == 1000 and 1 or 0
elseif step == 'list' or step == 'get' then
  local found = {}
  for _, name in ipairs(id and { id } or call('ZRANGEBYSCORE', expiries, '(' .. text(now), '+inf')) do
    local lease, expires_at = live(name)
    if lease then
      local at = #found
      found[at + 1], found[at + 2] = name, string.sub(lease, 17)
      found[at + 3], found[at + 4] = string.sub(lease, 1, 16), expires_at
    end
  end
  return found
end

local lease = live(id)
if step == 'register' or step == 'acquire' then
  if lease and step == 'acquire' then
    return {}
  end
  local token, expires_at = math.max((call('GET', KEYS[3]) or 0) + 1, now * 1000), now + ARGV[4]
  call('SET', KEYS[3], text(token))
  call('HSET', leases, id, string.format('%016.0f', token) .. ARGV[3])
  call('ZADD', expiries, text(expires_at), id)
  return { token, expires_at }
end

local is_held = lease and (ARGV[3] == '' or tonumber(ARGV[3]) == tonumber(string.sub(lease, 1, 16)))
if step == 'evict' then
  return is_held and call('HDEL', leases, id) * call('ZREM', expiries, id) or 0
elseif is_held then
  call('ZADD', expiries, text(now + ARGV[4]), id)
  return now + ARGV[4]
end
return false
