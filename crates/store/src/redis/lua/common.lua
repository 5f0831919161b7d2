local call = redis.call

-- tostring would keep only 14 digits.
local function text(number)
  return string.format('%.0f', number)
end

local function clock()
  local time = call('TIME')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- A script that fails is not rolled back, so what it will write to is checked first.
local function expect(key, wanted)
  local found = call('TYPE', key).ok
  if found ~= wanted and found ~= 'none' then
    error(redis.error_reply('WRONGTYPE a key has the wrong type'))
  end
end

