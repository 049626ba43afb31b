local label, below, limit = ARGV[1] .. '\0', ARGV[2], tonumber(ARGV[3])
local rows, upper = {}, label .. below

while #rows < limit do -- again, if some have expired
  local places = redis.call('ZRANGE', LABELS, '(' .. upper, '[' .. label, 'BYLEX', 'REV', 'LIMIT', 0, limit - #rows)
  if #places == 0 then break end
  for _, found in ipairs(places) do
    upper, rows[#rows + 1] = found, reply(string.sub(found, #label + 17)) or nil -- `at` takes 16 bytes
  end
end
return rows
