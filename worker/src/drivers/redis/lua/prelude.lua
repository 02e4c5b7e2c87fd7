-- jobs: a hash from id to record, for every job that has left the queue and is not finished.
-- leases: "ID ATTEMPT STARTED WORKER" by the time at which the claim runs out.
-- due: "ID ATTEMPTS" by the time at which the job may run.
-- sent: deduplication ids by the time at which they are forgotten.
local jobs, leases, due, sent, dead = KEYS[2], KEYS[3], KEYS[4], KEYS[5], KEYS[6]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Sorts by time. ARGV[1] ends in random digits, against two calls in one microsecond.
local operation, salt = string.match(ARGV[1], '(%S+) (%S+)')
local function new_id_prefix() return string.format('%08x%05x%s', time[1], time[2], salt) end

local put_off_count = 0
local function put_off(record, delay)
  put_off_count = put_off_count + 1
  local id = string.format('%s%03x', new_id_prefix(), put_off_count)
  redis.call('HSET', jobs, id, record)
  redis.call('ZADD', due, now + delay, id .. ' 0')
end

-- Expired claims, then delayed jobs whose time has come, and the bytes that they leave of a batch.
local function overdue(most, bytes)
  local found = {}
  for _, key in ipairs({ leases, due }) do
    for _, member in ipairs(redis.call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, most - #found)) do
      if bytes <= 0 then break end
      local id, attempts = string.match(member, '(%S+) (%d+)')
      local record = redis.call('HGET', jobs, id)
      if record then
        found[#found + 1] = { key = key, member = member, id = id, attempts = attempts, record = record }
        bytes = bytes - #record
      else
        redis.call('ZREM', key, member)
      end
    end
  end
  return found, bytes
end

