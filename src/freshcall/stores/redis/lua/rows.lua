-- The ledger. No key of it has a TTL, so the volatile-* policies never evict one.
--   ROWS      by key: what is known about the row, then its body
--   LABELS    a member for each label of each row, whose bytes sort by label, `at` and key
--   EXPIRIES  the keys of rows that have a lifetime, by when it ends
local ROWS, LABELS, EXPIRIES = KEYS[3], KEYS[4], KEYS[5]
local KEY, REVISION, ITS_LABELS, SORTABLE_AT, LIFETIME, PUT_AT = 1, 2, 3, 4, 5, 6

local function live(key)
  local packed = redis.call('HGET', ROWS, key)
  if not packed then return nil end
  local row, body = cmsgpack.unpack(packed)
  if now < row[PUT_AT] + row[LIFETIME] then return row, body end
end

local function reply(key)
  local row, body = live(key)
  if not row then return false end
  row[PUT_AT] = math.max(now - row[PUT_AT], 0) -- its age
  return {cmsgpack.pack(row), body}
end

local function place(row, label)
  return label .. '\0' .. row[SORTABLE_AT] .. row[KEY]
end

local function remove(key)
  local packed = redis.call('HGET', ROWS, key)
  if not packed then return end
  local row = cmsgpack.unpack(packed)
  for _, label in ipairs(row[ITS_LABELS]) do redis.call('ZREM', LABELS, place(row, label)) end
  redis.call('ZREM', EXPIRIES, key)
  redis.call('HDEL', ROWS, key)
end

local function insert(row, body)
  remove(row[KEY])
  row[PUT_AT] = now
  redis.call('HSET', ROWS, row[KEY], cmsgpack.pack(row, body))
  for _, label in ipairs(row[ITS_LABELS]) do redis.call('ZADD', LABELS, '0', place(row, label)) end
  if row[LIFETIME] < math.huge then redis.call('ZADD', EXPIRIES, now + row[LIFETIME], row[KEY]) end
end

local function sweep(most)
  -- An allkeys-* policy may have taken the rows and left their indexes.
  if redis.call('EXISTS', ROWS) == 0 then redis.call('UNLINK', LABELS, EXPIRIES) end
  for _, key in ipairs(redis.call('ZRANGE', EXPIRIES, '-inf', now, 'BYSCORE', 'LIMIT', 0, most)) do
    remove(key)
  end
end
