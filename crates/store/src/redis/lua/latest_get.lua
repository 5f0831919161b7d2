if fault then
  return { fault }
elseif not kind then
  return {}
end
has_operation = has_operation == '1'
return { kind, held[3], held[4], has_operation and id, has_operation and fingerprint,
  held[8] == '1' and (held[9] or ''), held[10] == '1' and (held[11] or '') }
