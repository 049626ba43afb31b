-- Begins every script that touches the stamp record or the ledger.
local HEAD = KEYS[1]

local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6

-- `state` has all that a catch-up needs, so that the usual call reads nothing else.
local format, state, in_force = unpack(redis.call('HMGET', HEAD, 'format', 'state', 'in force'))
if format and tonumber(format) > FORMAT then
  return redis.error_reply('NEWER the store has format ' .. format .. ', which is newer than ' .. FORMAT)
end
