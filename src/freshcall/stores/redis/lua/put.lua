local ENTRY, CLAIM = KEYS[1], KEYS[2]
local token, entry, milliseconds = ARGV[1], ARGV[2], ARGV[3]

if entry then redis.call('SET', ENTRY, entry, 'PX', milliseconds) end
if redis.call('GET', CLAIM) == token then redis.call('DEL', CLAIM) end
