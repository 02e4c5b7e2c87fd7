-- Where fresh jobs come from, when the queue is a list. ARGV[2] is the end to take from.
local queue, from_left = KEYS[1], ARGV[2] == 'left'
local shape = {}

-- Ends with the record that takes the batch past `bytes`.
function shape.peek(most, bytes)
  -- LRANGE loads all that it is asked for, so the next record stands for the size of the rest.
  local sample = redis.call('LINDEX', queue, from_left and 0 or -1)
  if not sample then return {} end
  most = math.min(most, math.ceil(bytes / (#sample + 1)))
  if most == 1 then return { sample } end
  local records
  if from_left then
    records = redis.call('LRANGE', queue, 0, most - 1)
  else
    records = redis.call('LRANGE', queue, -most, -1)
    local count = #records
    for i = 1, count / 2 do
      records[i], records[count + 1 - i] = records[count + 1 - i], records[i]
    end
  end
  for i = 1, #records do
    if bytes <= 0 then return { unpack(records, 1, i - 1) } end
    bytes = bytes - #records[i]
  end
  return records
end

function shape.fresh(most, bytes)
  local records, ids, prefix = shape.peek(most, bytes), {}, new_id_prefix()
  for i = 1, #records do ids[i] = string.format('%s%03x', prefix, i) end
  return ids, records
end

-- The list gives jobs up only after they are stored elsewhere, because a failed script is not undone.
function shape.claimed(count)
  if from_left then redis.call('LTRIM', queue, count, -1) else redis.call('LTRIM', queue, 0, -count - 1) end
end

-- Jobs that no attempt has touched go back where other clients see them.
function shape.put_back(ids)
  local records = redis.call('HMGET', jobs, unpack(ids))
  for i = #records, 1, -1 do
    if records[i] then redis.call(from_left and 'LPUSH' or 'RPUSH', queue, records[i]) end
  end
  redis.call('HDEL', jobs, unpack(ids))
end

function shape.push(record) redis.call(from_left and 'RPUSH' or 'LPUSH', queue, record) end
shape.replay = shape.push
function shape.renewed() end
function shape.left() end
function shape.removed() end
function shape.cursor() return '' end
function shape.count() return redis.call('LLEN', queue), 0 end
