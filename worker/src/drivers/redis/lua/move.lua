
-- Moves a batch from the list to every list after KEYS[6], as one step. Takes the size of a batch,
-- the item that ends the fan-out or nothing, then each target's push command and length limit.
local most, bytes, last_item, FIRST_TARGET = tonumber(ARGV[6]), tonumber(ARGV[7]), ARGV[8], 7
local full = {}

-- A failed script is not undone, so every target is checked before any is written to.
for i = FIRST_TARGET, #KEYS do
  local kind = redis.call('TYPE', KEYS[i]).ok
  if kind ~= 'list' and kind ~= 'none' then
    return redis.error_reply('WRONGTYPE the target ' .. KEYS[i] .. ' is a ' .. kind .. ', not a list')
  end
  local limit = tonumber(ARGV[2 * i - 4])
  local room = limit > 0 and limit - redis.call('LLEN', KEYS[i]) or most
  if room <= 0 then full[#full + 1] = i - FIRST_TARGET end
  most = math.min(most, room)
end

local ripe = most > 0 and overdue(most, bytes) or {}
local records, fresh, ended = {}, 0, 0
for _, job in ipairs(ripe) do records[#records + 1] = job.record end
if #ripe == 0 and most > 0 then
  records = shape.peek(most, bytes)
  fresh = #records
  for i = 1, last_item == '' and 0 or fresh do
    if records[i] == last_item then
      records, fresh, ended = { unpack(records, 1, i - 1) }, i, 1
      break
    end
  end
end

for i = FIRST_TARGET, #records > 0 and #KEYS or 0 do redis.call(ARGV[2 * i - 5], KEYS[i], unpack(records)) end
if fresh > 0 then shape.claimed(fresh) end
for _, job in ipairs(ripe) do
  redis.call('ZREM', job.key, job.member)
  redis.call('HDEL', jobs, job.id)
end
return { #records, ended, full }
