-- Where fresh jobs come from, when the queue is a stream. An entry stays pending in its group
-- during its first attempt. Its copy in `jobs` outlives trimming, and serves its retries.
local queue, group, consumer, delete = KEYS[1], ARGV[2], ARGV[3], ARGV[4] == 'del'
local lease = tonumber(ARGV[5])
local shape = {}

local function group_info()
  if redis.call('EXISTS', queue) == 0 then return nil end
  for _, flat in ipairs(redis.call('XINFO', 'GROUPS', queue)) do
    local info = {}
    for i = 1, #flat, 2 do info[flat[i]] = flat[i + 1] end
    if info.name == group then return info end
  end
end

-- Pending entries that another client's consumer has left alone for a lease.
local function abandoned(most)
  local found = {}
  for _, entry in ipairs(redis.call('XPENDING', queue, group, 'IDLE', lease, '-', '+', most)) do
    if redis.call('HEXISTS', jobs, entry[1]) == 0 then found[#found + 1] = entry end
  end
  return found
end

local last_read

function shape.fresh(most)
  if not group_info() then redis.call('XGROUP', 'CREATE', queue, group, '0', 'MKSTREAM') end
  local ids, records, attempts = {}, {}, {}
  local function add(entry, used)
    local parts = {}
    for i, part in ipairs(entry[2]) do parts[i] = struct.pack('>I4', #part) .. part end
    ids[#ids + 1], records[#ids + 1], attempts[#ids + 1] = entry[1], table.concat(parts), used
  end
  for _, pending in ipairs(abandoned(1000)) do
    if #ids == most then break end
    local entry = redis.call('XCLAIM', queue, group, consumer, 0, pending[1])[1]
    if entry and entry[2] then add(entry, pending[4]) else redis.call('XACK', queue, group, pending[1]) end
  end
  if #ids < most then
    local read = redis.call('XREADGROUP', 'GROUP', group, consumer, 'COUNT', most - #ids, 'STREAMS', queue, '>')
    for _, entry in ipairs(read and read[1][2] or {}) do
      add(entry, 0)
      last_read = entry[1]
    end
  end
  return ids, records, attempts
end

function shape.claimed() end

-- Delayed and replayed jobs have ids of ours, which are not the stream's.
local function entries(ids)
  local found = {}
  for _, id in ipairs(ids) do
    if string.find(id, '-', 1, true) then found[#found + 1] = id end
  end
  return found
end

function shape.renewed(ids)
  local command = entries(ids)
  if #command == 0 then return end
  command[#command + 1] = 'JUSTID'
  -- Only for other clients' sake, so a group that was deleted is no error.
  redis.pcall('XCLAIM', queue, group, consumer, 0, unpack(command))
end

function shape.left(ids)
  ids = entries(ids)
  if #ids > 0 then redis.call('XACK', queue, group, unpack(ids)) end
end

function shape.removed(ids)
  if not delete then return end
  ids = entries(ids)
  if #ids > 0 then redis.call('XDEL', queue, unpack(ids)) end
end

function shape.push(payload, header) redis.call('XADD', queue, '*', 'payload', payload, 'procx', header) end

-- Adding it to the stream would run it again for every other group too.
function shape.replay(record) put_off(record, 0) end

function shape.cursor()
  if last_read then return last_read end
  local info = group_info()
  return info and info['last-delivered-id'] or '0'
end

-- Waiting entries, and those that other clients are working on.
function shape.count()
  local info = group_info()
  if not info then return redis.call('XLEN', queue), 0 end
  local after = '(' .. info['last-delivered-id']
  local waiting = #redis.call('XRANGE', queue, after, '+', 'COUNT', 1)
  -- Redis does not know the lag once entries ahead of the group were deleted.
  if waiting > 0 then waiting = math.max(1, info.lag or #redis.call('XRANGE', queue, after, '+', 'COUNT', 1000)) end
  local left_alone = #abandoned(1000)
  return waiting + left_alone, math.max(0, info.pending - left_alone - redis.call('ZCARD', leases))
end

-- Workers come and go, and Redis never forgets a consumer by itself.
function shape.leave()
  if group_info() and #redis.call('XPENDING', queue, group, '-', '+', 1, consumer) == 0 then
    redis.call('XGROUP', 'DELCONSUMER', queue, group, consumer)
  end
  return 0
end
