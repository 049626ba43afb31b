-- The stamp record: HEAD, and STAMPS, whose members are "mark cause" and whose scores are clock values.
-- These are the rules of stores/head.py, which have to run inside Redis to be atomic.
local STAMPS = KEYS[2]
local ID, MARKS, CAUSE, SECONDS, KIND, PLACED, DEADLINE = 1, 2, 3, 4, 5, 6, 7
local NONE = '\144' -- an empty list, packed

local replication = redis.call('INFO', 'replication')
if not string.find(replication, 'role:master', 1, true) then
  return redis.error_reply('READONLY this is a replica')
end
local replid = string.match(replication, '^%x+', select(2, string.find(replication, 'master_replid:', 1, true)) + 1)

local made_under, epoch, clock, floor, stamp_count, next_deadline, opens_at
if state then
  made_under, epoch, clock, floor, stamp_count, next_deadline, opens_at = cmsgpack.unpack(state)
end

local function all_holds()
  return cmsgpack.unpack(redis.call('HGET', HEAD, 'holds') or NONE)
end

local function save(holds)
  local listed = {}
  next_deadline = math.huge
  for _, hold in ipairs(holds) do
    next_deadline = math.min(next_deadline, hold[DEADLINE])
    if hold[KIND] ~= 'dormant' then listed[#listed + 1] = hold end
  end
  state = cmsgpack.pack(replid, epoch, clock, floor, stamp_count, next_deadline, opens_at)
  in_force = cmsgpack.pack(listed)
  redis.call('HSET', HEAD, 'format', FORMAT, 'state', state, 'in force', in_force, 'holds', cmsgpack.pack(holds))
end

local function begin_epoch(opening)
  epoch = string.sub(redis.sha1hex(replid .. time[1] .. '.' .. time[2] .. (epoch or '')), 1, 16)
  clock, floor, stamp_count, opens_at = 0, 0, 0, opening or 0
  redis.call('UNLINK', STAMPS)
  local lasting = {} -- a dead feed cannot put its hold back, and a live one replaces it
  for _, hold in ipairs(all_holds()) do
    if hold[KIND] ~= 'timed' then
      hold[KIND], hold[PLACED], hold[DEADLINE] = 'standing', 0, math.huge
      lasting[#lasting + 1] = hold
    end
  end
  save(lasting)
end

-- A promoted replica or a restored snapshot may lack stamps, and has another replication ID.
-- Eviction takes whole keys, so it shows in the count.
if made_under ~= replid then
  local was_promoted = made_under and not string.find(replication, 'master_replid2:0000000000', 1, true)
  begin_epoch(was_promoted and now + HANDOVER)
elseif redis.call('ZCARD', STAMPS) ~= stamp_count then
  begin_epoch(opens_at)
end
if now < opens_at and opens_at <= now + HANDOVER then
  return redis.error_reply('TRYAGAIN it has just failed over')
end

local function write_stamps(causes)
  local score, words = string.format('%d', clock), {}
  for mark, cause in pairs(causes) do
    words[#words + 1], words[#words + 2] = score, mark .. ' ' .. cause
    if #words == 1000 or not next(causes, mark) then -- unpack() takes only so many
      stamp_count = stamp_count + redis.call('ZADD', STAMPS, unpack(words))
      words = {}
    end
  end
  if stamp_count > MOST_STAMPS then
    local last = stamp_count - math.floor(MOST_STAMPS * 4 / 5) - 1
    floor = tonumber(redis.call('ZRANGE', STAMPS, last, last, 'WITHSCORES')[2])
    stamp_count = stamp_count - redis.call('ZREMRANGEBYSCORE', STAMPS, '-inf', floor)
  end
end

-- Marks come as one text, sorted and apart by spaces, since Lua has no 64-bit integers.
local function apply(stamp, cause, put, release)
  local tick, holds, before, causes, released = clock + 1, {}, {}, {}, {}
  local function outdate(marks, why)
    for mark in string.gmatch(marks, '%S+') do causes[mark] = why end
  end

  for _, hold in ipairs(all_holds()) do
    holds[hold[ID]], before[hold[ID]] = hold, hold[PLACED]
    if hold[DEADLINE] <= now then
      outdate(hold[MARKS], hold[CAUSE])
      if hold[KIND] == 'dormant' then
        hold[KIND], hold[PLACED], hold[DEADLINE] = 'standing', tick, math.huge
      else
        holds[hold[ID]] = nil
      end
    end
  end
  for _, hold in ipairs(put) do
    local old = holds[hold[ID]]
    if old and old[KIND] ~= 'dormant' and hold[KIND] == 'dormant' then outdate(old[MARKS], old[CAUSE]) end
    hold[PLACED] = old and old[KIND] == hold[KIND] and old[MARKS] == hold[MARKS] and old[PLACED] or tick
    hold[DEADLINE] = hold[KIND] == 'standing' and math.huge or now + hold[SECONDS]
    holds[hold[ID]] = hold
  end
  for _, id in ipairs(release) do
    if holds[id] then released[#released + 1], holds[id] = {id, holds[id][PLACED]}, nil end
  end
  outdate(stamp, cause)

  local remaining, is_news = {}, next(causes)
  for id, hold in pairs(holds) do
    remaining[#remaining + 1] = hold
    is_news, before[id] = is_news or before[id] ~= hold[PLACED], nil
  end
  if is_news or next(before) then clock = tick end
  write_stamps(causes)
  save(remaining)
  return released
end

-- ARGV[1] and ARGV[2] are the cursor.
local function changes(update)
  local seen = ARGV[1] == epoch and tonumber(ARGV[2])
  if seen and seen > clock then -- someone has seen further, so an older copy was restored
    begin_epoch()
    seen = nil
  end
  local released, stamps = NONE, NONE
  if update or next_deadline <= now then
    released = cmsgpack.pack(apply(unpack(update or {'', '', {}, {}})))
  end
  if seen and seen < clock then
    stamps = cmsgpack.pack(redis.call('ZRANGE', STAMPS, '(' .. ARGV[2], '+inf', 'BYSCORE', 'WITHSCORES'))
  end
  return '\151' .. cmsgpack.pack(epoch, clock, floor, seen or clock) .. stamps .. in_force .. released -- a list of 7
end
