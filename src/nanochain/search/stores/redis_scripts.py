"""The Lua that the Redis store runs in the server. `KEYS[1]` is the prefix of the index's keys.

Each script is atomic, and harmless if the client repeats it.
"""

_PRELUDE = """
local prefix, call = KEYS[1], redis.call
"""

_DROP_HEAD = """
local function drop_head(id)
    local stored = call('HGET', prefix .. 'heads:id', id)
    if not stored then return end
    local head = cjson.decode(stored)
    call('HDEL', prefix .. 'heads:id', id)
    call('HDEL', prefix .. 'heads:revision', head[2])
    call('HDEL', prefix .. 'heads:copy', head[3])
    call('HDEL', prefix .. 'records', id)
    call('SREM', prefix .. 'root:' .. call('HGET', prefix .. 'roots', id), id)
    call('HDEL', prefix .. 'roots', id)
end
"""

_PUT_HEADS = """
for at = 1, #ARGV, 4 do
    local id, stored, root, record = unpack(ARGV, at, at + 3)
    local head = cjson.decode(stored)
    drop_head(id)
    call('HSET', prefix .. 'heads:id', id, stored)
    call('HSET', prefix .. 'heads:revision', head[2], stored)
    call('HSET', prefix .. 'heads:copy', head[3], stored)
    call('HSET', prefix .. 'records', id, record)
    call('HSET', prefix .. 'roots', id, root)
    call('SADD', prefix .. 'root:' .. root, id)
end
"""

# A posting is `length * 65536 + count`.
_PUT_ROWS = """
for at = 1, #ARGV, 7 do
    local key, document, piece, vector, terms, length, attributes = unpack(ARGV, at, at + 6)
    local row = prefix .. 'passage:' .. key
    if call('EXISTS', row) == 0 then
        call('VADD', prefix .. 'vectors', 'FP32', vector, key, 'Q8', 'EF', 100, 'SETATTR', attributes)
        call('HSET', row, 'document', document, 'piece', piece, 'vector', vector, 'terms', terms, 'length', length)
        call('SADD', prefix .. 'document:' .. document, key)
        call('HINCRBY', prefix .. 'totals', 'passages', 1)
        call('HINCRBY', prefix .. 'totals', 'length', length)
        for offset = 1, #terms, 8 do
            local term, count = struct.unpack('<i4i4', terms, offset)
            call('HSET', string.format('%sterm:%d', prefix, term), key, length * 65536 + math.min(count, 65535))
        end
    end
end
"""

_DROP_ROWS = """
for _, key in ipairs(ARGV) do
    local row = prefix .. 'passage:' .. key
    local document, terms, length = unpack(call('HMGET', row, 'document', 'terms', 'length'))
    if document then
        call('DEL', row)
        call('VREM', prefix .. 'vectors', key)
        call('SREM', prefix .. 'document:' .. document, key)
        call('HINCRBY', prefix .. 'totals', 'passages', -1)
        call('HINCRBY', prefix .. 'totals', 'length', 0 - length)
        for offset = 1, #terms, 8 do
            call('HDEL', string.format('%sterm:%d', prefix, (struct.unpack('<i4', terms, offset))), key)
        end
    end
end
"""

_FIELD = """
local values = {}
for at = 2, #ARGV do values[at - 1] = call('HGET', prefix .. 'passage:' .. ARGV[at], ARGV[1]) end
return values
"""

# A search's first arguments are its filter, as the JSON of its tree, and its limit.
_SEARCH = """
local where, limit = cjson.decode(ARGV[1]), tonumber(ARGV[2])

local function holds(test, fields)
    if test.parts then
        local decisive = test.operator == 'or'
        for _, part in ipairs(test.parts) do
            if holds(part, fields) == decisive then return decisive end
        end
        return not decisive
    elseif test.tags then
        if not test.set then
            test.set = {}
            for _, tag in ipairs(test.tags) do test.set[tag] = true end
        end
        for _, tag in ipairs(fields.tags) do
            if test.set[tag] then return not test.negated end
        end
        return test.negated
    end
    local number, operator = fields[test.key], test.operator
    if not number then return false end
    if number == test.value then return operator == '>=' or operator == '<=' end
    return (number > test.value) == (operator == '>' or operator == '>=')
end

-- The key, vector and terms of the first passages that pass the filter, and whether there were enough.
local function first_passing(keys)
    local found = {}
    for _, key in ipairs(keys) do
        if not where or holds(where, cjson.decode(call('VGETATTR', prefix .. 'vectors', key))) then
            local row = call('HMGET', prefix .. 'passage:' .. key, 'vector', 'terms')
            if not row[1] then error('some of its keys were evicted. Set maxmemory-policy to noeviction') end
            found[#found + 1], found[#found + 2], found[#found + 3] = key, row[1], row[2]
            if #found == 3 * limit then return found, true end
        end
    end
    return found, false
end
"""

_NEAREST = """
local vector, effort, loose = ARGV[3], tonumber(ARGV[4]), ARGV[5]
local total = call('VCARD', prefix .. 'vectors')
if total == 0 then return {} end
local count = math.min(limit, total)
while true do
    local exact = effort == 0 or count > 10 * effort
    local options = exact and {'TRUTH'} or {'EF', math.max(effort, count)}
    if loose ~= '' then options[#options + 1], options[#options + 2] = 'FILTER', loose end
    local keys = call('VSIM', prefix .. 'vectors', 'FP32', vector, 'COUNT', count, unpack(options))
    local found, enough = first_passing(keys)
    if enough or (exact and (#keys < count or count == total)) then return found end
    if #keys < count or count == total then effort = 0 else count = math.min(8 * count, total) end
end
"""

_MATCHING = """
local terms, floor, slope = cjson.decode(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
local keys, scores = {}, {}

local function credit(key, posting, weight)
    local count = posting % 65536
    if not scores[key] then keys[#keys + 1], scores[key] = key, 0 end
    scores[key] = scores[key] + weight * count / (count + floor + slope * (posting - count) / 65536)
end

for _, item in ipairs(terms) do  -- Those that choose passages come first.
    local postings, weight, chooses = prefix .. 'term:' .. item[1], item[2], item[3]
    if chooses then
        local all = call('HGETALL', postings)
        for at = 1, #all, 2 do credit(all[at], tonumber(all[at + 1]), weight) end
    else
        for first = 1, #keys, 1000 do
            local some = call('HMGET', postings, unpack(keys, first, math.min(first + 999, #keys)))
            for at, posting in ipairs(some) do
                if posting then credit(keys[first + at - 1], tonumber(posting), weight) end
            end
        end
    end
end
table.sort(keys, function(a, b) return scores[a] > scores[b] end)
return (first_passing(keys))
"""

_ADDS = "#!lua\n" + _PRELUDE  # Refused as a whole when memory is full.
_FREES = "#!lua flags=allow-oom\n" + _PRELUDE
_READS = "#!lua flags=no-writes\n" + _PRELUDE

SCRIPTS = {
    "put_heads": _ADDS + _DROP_HEAD + _PUT_HEADS,
    "drop_heads": _FREES + _DROP_HEAD + "for _, id in ipairs(ARGV) do drop_head(id) end",
    "put_rows": _ADDS + _PUT_ROWS,
    "drop_rows": _FREES + _DROP_ROWS,
    "put_note": _FREES + "call('HSET', prefix .. 'notes', ARGV[1], ARGV[2])",
    "field": _READS + _FIELD,
    "nearest": _READS + _SEARCH + _NEAREST,
    "matching": _READS + _SEARCH + _MATCHING,
}
