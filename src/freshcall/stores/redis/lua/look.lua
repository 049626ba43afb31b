-- An entry is its ID in 8 bytes, then its body. Returns {entry, rival}.
local ENTRY, CLAIM = KEYS[1], KEYS[2]
local useless, token, milliseconds = ARGV[1], ARGV[2], ARGV[3]
local LARGE, LARGEST_INLINE = 1, 262144 -- copying megabytes through Lua would hold up every client

local id = redis.pcall('GETRANGE', ENTRY, '0', '7') -- something else under its key is a miss
if type(id) == 'string' and #id == 8 and id ~= useless then
  return {redis.call('STRLEN', ENTRY) > LARGEST_INLINE and LARGE or redis.call('GET', ENTRY), false}
end

local claimed = redis.call('GET', CLAIM)
if claimed and claimed ~= token then return {false, claimed} end
if token ~= '' then redis.call('SET', CLAIM, token, 'PX', milliseconds) end
return {false, false}
