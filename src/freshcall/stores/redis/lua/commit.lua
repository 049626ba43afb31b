-- ARGV: the cursor, the plan, then the body of each row to put.
local update, expect, delete, put = unpack(cmsgpack.unpack(ARGV[3]))

for key, revision in pairs(expect) do
  local row = live(key)
  if (row and row[REVISION] or false) ~= revision then return false end
end
for _, key in ipairs(delete) do remove(key) end
if #put > 0 then sweep(2 * #put) end -- so rows go at least as fast as they come
for index, row in ipairs(put) do insert(row, ARGV[3 + index]) end
return changes(update)
