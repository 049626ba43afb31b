local rows = {}
for index, key in ipairs(ARGV) do rows[index] = reply(key) end
return rows
