local call = redis.call

-- tostring would keep only 14 digits.
local function text(number)
  return string.format('%.0f', number)
end

local function clock()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- A script that fails is not rolled back, so a key that it writes second has its type checked first.
local function expect_sorted_set(key)
  call('ZCARD', key)
end

