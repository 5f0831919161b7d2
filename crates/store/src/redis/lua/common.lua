local call = redis.call

-- tostring would keep only 14 digits.
local function text(number)
  return string.format('%.0f', number)
end

local function clock()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- The answer of a script that finds one of its keys gone, while another shows that it was there.
local function evicted()
  return redis.error_reply('EVICTED a key is gone')
end

-- A script that fails is not rolled back, so a key that it writes second has its type checked first.
local function expect_sorted_set(key)
  call('ZCARD', key)
end

