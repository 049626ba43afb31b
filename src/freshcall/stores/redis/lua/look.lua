-- An entry is its ID in 8 bytes, then its body. Returns {entry}, {false, rival} or {}.
local ENTRY, CLAIM = KEYS[1], KEYS[2]
local useless, token, milliseconds = ARGV[1], ARGV[2], ARGV[3]

local entry = redis.pcall('GET', ENTRY) -- something else under its key is a miss, and will be overwritten
if type(entry) == 'string' and #entry >= 8 and string.sub(entry, 1, 8) ~= useless then return {entry} end

local claimed = redis.call('GET', CLAIM)
if claimed and claimed ~= token then return {false, claimed} end
if token ~= '' then redis.call('SET', CLAIM, token, 'PX', milliseconds) end
return {}
