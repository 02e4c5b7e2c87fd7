
-- An operation's own arguments begin here.
local FIRST = 6
local operations = { leave = shape.leave }

-- A full Redis refuses a script's first write if that needs memory. Finishing jobs is what frees
-- it, so workers open with a write that needs none.
local function allow_when_full() redis.call('ZREM', leases, '') end

local function first_score(key)
  return tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or math.huge
end

-- Milliseconds until a delayed job or a claim comes due, capped at an hour. Negative once one is overdue.
local function next_due() return math.min(first_score(due), first_score(leases), now + 3600000) - now end

function operations.claim()
  local lease, most, bytes, worker = ARGV[5], tonumber(ARGV[FIRST]), tonumber(ARGV[FIRST + 1]), ARGV[FIRST + 2]
  local expiry, holder = string.format('%.0f', now + lease), string.format(' %.0f %s', now, worker)
  local claims, records, scored = {}, {}, {}
  local function add(claim, record)
    local count = #claims + 1
    claims[count], records[count], scored[2 * count - 1], scored[2 * count] = claim, record, expiry, claim
  end
  allow_when_full()

  local ripe, until_due = {}, math.max(0, next_due())
  if until_due == 0 then ripe, bytes = overdue(most, bytes) end
  for _, job in ipairs(ripe) do add(job.id .. ' ' .. (job.attempts + 1) .. holder, job.record) end

  local fresh = 0
  if #claims < most and bytes > 0 then
    local ids, new_records, attempts = shape.fresh(most - #claims, bytes)
    local stored, first_attempt = {}, ' 1' .. holder
    for i, id in ipairs(ids) do
      stored[2 * i - 1], stored[2 * i] = id, new_records[i]
      add(id .. (attempts and ' ' .. (attempts[i] + 1) .. holder or first_attempt), new_records[i])
    end
    fresh = #ids
    if fresh > 0 then redis.call('HSET', jobs, unpack(stored)) end
  end

  if #claims > 0 then redis.call('ZADD', leases, unpack(scored)) end
  if fresh > 0 then shape.claimed(fresh) end
  for _, job in ipairs(ripe) do redis.call('ZREM', job.key, job.member) end
  if #claims == most then return { claims, records, 0, '' } end
  return { claims, records, until_due, shape.cursor() }
end

local function id_of(claim) return string.sub(claim, 1, string.find(claim, ' ', 1, true) - 1) end

-- Takes a letter for each claim's verdict, the claims, and then an argument for each claim that is
-- not simply done. Returns the positions of the claims that were lost.
function operations.settle()
  local verdicts = ARGV[FIRST]
  local count = #verdicts
  local held = redis.call('ZMSCORE', leases, unpack(ARGV, FIRST + 1, FIRST + count))
  local lost, claims, ids, gone, untouched = {}, {}, {}, {}, {}
  local argument = FIRST + count
  allow_when_full()
  for i = 1, count do
    local verdict, claim = string.sub(verdicts, i, i), ARGV[FIRST + i]
    if verdict ~= 'd' then argument = argument + 1 end
    if held[i] then
      local id = id_of(claim)
      claims[#claims + 1], ids[#ids + 1] = claim, id
      if verdict == 'd' then
        gone[#gone + 1] = id
      elseif verdict == 'x' then
        redis.call('RPUSH', dead, ARGV[argument])
        gone[#gone + 1] = id
      else
        local attempts = string.match(claim, ' (%d+)') - (verdict == 'r' and 0 or 1)
        if verdict == 'u' and attempts == 0 and shape.put_back then
          untouched[#untouched + 1] = id
        else
          redis.call('ZADD', due, now + ARGV[argument], id .. ' ' .. attempts)
        end
      end
    else
      lost[#lost + 1] = i - 1
    end
  end
  if #claims == 0 then return lost end
  if #untouched > 0 then shape.put_back(untouched) end
  shape.left(ids)
  if #gone > 0 then
    redis.call('HDEL', jobs, unpack(gone))
    shape.removed(gone)
  end
  redis.call('ZREM', leases, unpack(claims))
  return lost
end

function operations.renew()
  local held = redis.call('ZMSCORE', leases, unpack(ARGV, FIRST))
  local lost, ids = {}, {}
  allow_when_full()
  for i = 1, #held do
    local claim = ARGV[FIRST + i - 1]
    if held[i] then
      redis.call('ZADD', leases, now + ARGV[5], claim)
      ids[#ids + 1] = id_of(claim)
    else
      lost[#lost + 1] = i - 1
    end
  end
  shape.renewed(ids)
  return lost
end

-- Takes the deduplication window, then four arguments a message: deduplication id, delay, record, header.
function operations.send()
  local window, remembered = ARGV[FIRST], false
  for i = FIRST + 1, #ARGV, 4 do
    local key, delay = ARGV[i], tonumber(ARGV[i + 1])
    if key == '' or (tonumber(redis.call('ZSCORE', sent, key)) or 0) <= now then
      if delay > 0 then put_off(ARGV[i + 2], delay) else shape.push(ARGV[i + 2], ARGV[i + 3]) end
      if key ~= '' then
        redis.call('ZADD', sent, now + window, key)
        remembered = true
      end
    end
  end
  if remembered then
    redis.call('ZREMRANGEBYSCORE', sent, '-inf', now)
    redis.call('PEXPIRE', sent, window)
  end
  return 0
end

-- Waiting, running, delayed, dead, milliseconds for which a job has been overdue, and until the next is due.
function operations.count()
  local fresh, foreign = shape.count()
  local expired, ripe = redis.call('ZCOUNT', leases, '-inf', now), redis.call('ZCOUNT', due, '-inf', now)
  local until_due = next_due()
  return {
    fresh + expired + ripe, redis.call('ZCARD', leases) - expired + foreign, redis.call('ZCARD', due) - ripe,
    redis.call('LLEN', dead), math.max(0, -until_due), math.max(0, until_due), shape.cursor(),
  }
end

function operations.claims()
  return { now, redis.call('ZRANGEBYSCORE', leases, '(' .. string.format('%.0f', now), '+inf', 'LIMIT', 0, 1000) }
end

-- Takes three arguments a letter: its position, its text, and its record or nothing. Skips a letter
-- that has moved meanwhile, and returns the positions that it acted on.
function operations.exhume()
  local replay, done = ARGV[FIRST] == 'replay', {}
  allow_when_full()
  for i = FIRST + 1, #ARGV, 3 do
    if redis.call('LINDEX', dead, ARGV[i]) == ARGV[i + 1] then
      if replay then shape.replay(ARGV[i + 2]) end
      redis.call('LSET', dead, ARGV[i], '')
      done[#done + 1] = tonumber(ARGV[i])
    end
  end
  if #done > 0 then redis.call('LREM', dead, #done, '') end
  return done
end

-- KEYS[7] is the lock. Takes its holder and the time to hold it for.
function operations.lock()
  local holder, hold = ARGV[FIRST], tonumber(ARGV[FIRST + 1])
  local current = redis.call('GET', KEYS[7])
  if current and current ~= holder then return 0 end
  if hold > 0 then redis.call('SET', KEYS[7], holder, 'PX', hold) else redis.call('DEL', KEYS[7]) end
  return 1
end

return operations[operation]()
