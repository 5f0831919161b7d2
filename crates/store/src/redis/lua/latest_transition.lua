-- ARGV: kind, event time, received at, operation id, fingerprint, has value, value, has reason, reason, TTL.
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

call('HSET', key, 'schema', '2', 'kind', new[1], 'event_time', new[2], 'received_at', new[3],
  'operation_present', new[4] == '' and '0' or '1', 'operation_id', new[4], 'operation_fingerprint', new[5],
  'value_present', new[6], 'value', new[7], 'reason_present', new[8], 'reason', new[9])
if new[10] == '' then
  call('PERSIST', key)
else
  call('PEXPIRE', key, new[10])
end
return answer
