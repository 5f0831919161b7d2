-- ARGV: kind, event time, received at, operation id, fingerprint, has value, value, has reason, reason, TTL.
local call, find, key = redis.call, string.find, KEYS[1]

local function finite(spelling)
  local number = spelling and find(spelling, '^%-?%d[%d.eE+-]*$') and tonumber(spelling)
  return number and number - number == 0 and number
end

local function agrees(flag, content)
  return flag == '1' or (flag == '0' and (not content or content == ''))
end

local held = call('HMGET', key, 'schema', 'kind', 'event_time', 'received_at', 'operation_present', 'operation_id',
  'operation_fingerprint', 'value_present', 'value', 'reason_present', 'reason')
local kind, has_operation, id, fingerprint = held[2], held[5], held[6] or '', held[7] or ''
local time, fault = finite(held[3]), nil

if held[1] ~= '2' then
  fault = (held[1] or call('EXISTS', key) == 1) and 'its schema is not 2'
elseif kind ~= 'upsert' and kind ~= 'terminal' then
  fault = 'its kind is unknown'
elseif not time or not finite(held[4]) then
  fault = 'a time is not a finite number'
elseif not (agrees(held[8], held[9]) and agrees(held[10], held[11])) then
  fault = 'a field disagrees with its flag'
elseif kind == 'terminal' and held[8] == '1' then
  fault = 'it is a terminal with a value'
elseif has_operation == '1' then
  fault = (id == '' or #fingerprint ~= 64 or not find(fingerprint, '^[0-9a-f]*$')) and 'its operation is malformed'
elseif has_operation ~= '0' or id ~= '' or fingerprint ~= '' then
  fault = 'its operation is malformed'
end

local new = ARGV
local answer = 'applied'

if fault then
  return 'corrupt ' .. fault
elseif kind then
  local old, spelling = held[3], new[2]
  local lead = tonumber(spelling) - time
  -- Past 2^53 different integers are one double, and their digits decide.
  if lead == 0 and spelling ~= old and math.abs(time) >= 2 ^ 53 and not find(old .. spelling, '[.eE]') then
    lead = (#spelling > #old or (#spelling == #old and spelling > old)) and time or -time
  end
  local previous = ' ' .. kind .. ' ' .. old
  if id ~= '' and id == new[4] then
    return fingerprint == new[5] and kind == new[1] and lead == 0 and 'replayed' .. previous or 'conflict'
  elseif kind == 'terminal' and lead <= 0 then
    return 'blocked-by-terminal' .. previous
  elseif lead < 0 then
    return 'stale' .. previous
  end
  answer = (lead == 0 and new[1] == 'upsert' and 'refreshed' or 'applied') .. previous
end

local has_new_operation = new[4] == '' and '0' or '1'
-- Usually the rest is as it was, and each field costs time.
if kind == new[1] and has_operation == has_new_operation and held[8] == new[6] and held[10] == new[8]
  and held[11] == new[9] then
  call('HSET', key, 'event_time', new[2], 'received_at', new[3], 'operation_id', new[4],
    'operation_fingerprint', new[5], 'value', new[7])
else
  call('HSET', key, 'schema', '2', 'kind', new[1], 'event_time', new[2], 'received_at', new[3],
    'operation_present', has_new_operation, 'operation_id', new[4], 'operation_fingerprint', new[5],
    'value_present', new[6], 'value', new[7], 'reason_present', new[8], 'reason', new[9])
end
if new[10] == '' then
  call('PERSIST', key)
else
  call('PEXPIRE', key, new[10])
end
return answer
