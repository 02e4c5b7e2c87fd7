-- Where fresh jobs come from, when the queue is a list. ARGV[2] is the end to take from.
local queue, from_left = KEYS[1], ARGV[2] == 'left'
local shape = {}

function shape.fresh(most, bytes)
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
  local ids, prefix = {}, new_id_prefix()
  for i, record in ipairs(records) do
    if bytes > 0 then ids[i] = string.format('%s%03x', prefix, i) else records[i] = nil end
    bytes = bytes - #record
  end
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
