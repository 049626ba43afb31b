return redis.call('INFO', 'memory', 'persistence')
