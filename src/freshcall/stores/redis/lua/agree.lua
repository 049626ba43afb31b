local name, value, replace = 'setting:' .. ARGV[1], ARGV[2], ARGV[3] == '1'
if replace then begin_epoch() end
redis.call(replace and 'HSET' or 'HSETNX', HEAD, name, value)
return redis.call('HGET', HEAD, name)
