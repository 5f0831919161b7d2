-- KEYS: the total; the reservations, each `<amount>:<id>` and scored by its expiry.
-- ARGV: the step, what it adds, the reservation, the highest total that has room for it, its TTL.
-- Amounts stay text, and Redis does the arithmetic. The answer is the total, and 1, 0 or -1 for an overflow.
local counter, held, step, delta = KEYS[1], KEYS[2], ARGV[1], ARGV[2]

local total = call('GET', counter) or '0'
if not (total == '0' or string.find(total, '^%-?[1-9]%d*$')) then
  return { total }
end

local function add(amount)
  if type(redis.pcall('INCRBY', counter, amount)) == 'number' then
    total = call('GET', counter)
    return total ~= '0' or call('DEL', counter) > 0
  end
  -- Anything but an overflow, such as a full memory, fails again here.
  call('INCRBY', counter, 0)
  return false
end

local function is_above(a, b)
  local x, y = tonumber(a), tonumber(b)
  if x ~= y or a == b then
    return x > y
  end
  return (#a > #b or (#a == #b and a > b)) == (x > 0)
end

local soonest = call('ZRANGEBYSCORE', held, '-inf', '(+inf', 'LIMIT', 0, 1)[1]
if soonest then
  for _, reservation in ipairs(call('ZRANGEBYSCORE', held, '-inf', text(clock()))) do
    local amount = string.match(reservation, '^[1-9]%d*')
    if amount and not add('-' .. amount) then
      total = '-9223372036854775808'
      call('SET', counter, total)
    end
    call('ZREM', held, reservation)
  end
end

if step == 'total' or (step == 'reserve' and is_above(total, ARGV[4]))
  or (step == 'settle' and not call('ZSCORE', held, ARGV[3])) then
  return { total, 0 }
elseif not add(delta) then
  return { total, -1 }
elseif step == 'reserve' then
  call('ZADD', held, ARGV[5] == '' and '+inf' or text(clock() + ARGV[5]), ARGV[3])
elseif step == 'settle' then
  call('ZREM', held, ARGV[3])
end
return { total, 1 }
