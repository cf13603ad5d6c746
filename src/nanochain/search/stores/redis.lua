--[[
What the Redis store runs in the server. Each of `scripts` is atomic, and harmless if the client repeats it.

Passages are numbered through the whole index, and a document's number is that of its first passage. `KEYS[1]` is
the prefix of these keys:

    ids, revisions    hashes from a document's id, and from its revision, to its number
    records           a hash from a document's id to its record
    document:<n>      a hash: id, revision, passages, terms, and fields (the tags and numbers that filters test)
    passage:<n>       a hash: document, passage (its start, page and text), terms, vector
    term:<term>       a hash from each passage that holds the term to the percentage of its terms that this makes up
    tag:<tag>         the set of documents that have the tag
    vectors           the vector set
    pending           the set of passages that have no vector
    unindexed         the set of passages whose vectors are still to be added to the vector set
    lease:<name>      the token of the sync that is writing to a folder
    totals            a hash: passages, length, last
]]

local prefix, call = KEYS[1], redis.call

local function field(kind, number, name)
    return call('HGET', prefix .. kind .. ':' .. number, name)
end

-- The numbers in the index of a revision's passages from `first` to `last`. There may be none.
local function span(revision, first, last)
    local document = call('HGET', prefix .. 'revisions', revision)
    if not document then return 1, 0 end
    return document + math.max(first, 0), document + math.min(last, field('document', document, 'passages') - 1)
end

local function term_counts(terms)
    local counts = {}
    for offset = 1, #terms, 4 do
        local term = struct.unpack('<I4', terms, offset)
        counts[term] = (counts[term] or 0) + 1
    end
    return counts
end

local function drop(id)
    local document = call('HGET', prefix .. 'ids', id)
    if not document then return false end
    for number = document, document + field('document', document, 'passages') - 1 do
        local terms = field('passage', number, 'terms')
        for term in pairs(term_counts(terms)) do call('HDEL', prefix .. 'term:' .. term, number) end
        call('DEL', prefix .. 'passage:' .. number)
        call('VREM', prefix .. 'vectors', number)
        call('SREM', prefix .. 'pending', number)
        call('SREM', prefix .. 'unindexed', number)
        call('HINCRBY', prefix .. 'totals', 'passages', -1)
        call('HINCRBY', prefix .. 'totals', 'length', 0 - #terms / 4)
    end
    for _, tag in ipairs(cjson.decode(field('document', document, 'fields')).tags) do
        call('SREM', prefix .. 'tag:' .. tag, document)
    end
    call('HDEL', prefix .. 'revisions', field('document', document, 'revision'))
    call('HDEL', prefix .. 'ids', id)
    call('HDEL', prefix .. 'records', id)
    call('DEL', prefix .. 'document:' .. document)
    return true
end

-- The first arguments of the scripts that filter are the filter, as the JSON of its tree, and a limit.
local where, limit

local function read_filter()
    where, limit = cjson.decode(ARGV[1]), tonumber(ARGV[2])
end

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

local verdicts = {}
local function passes(document)
    if not document then error('some of its keys were evicted. Set maxmemory-policy to noeviction') end
    if where and verdicts[document] == nil then
        verdicts[document] = holds(where, cjson.decode(field('document', document, 'fields')))
    end
    return not where or verdicts[document]
end

local function first_passing(passages)
    local found = {}
    for _, number in ipairs(passages) do
        if #found == limit then break end
        if passes(field('passage', number, 'document')) then found[#found + 1] = number end
    end
    return found
end

local scripts = {}

function scripts.write()
    local function put_passage(number, document, passage, terms, vector)
        local row = prefix .. 'passage:' .. number
        call('HSET', row, 'document', document, 'passage', passage, 'terms', terms)
        if vector == '' then
            call('SADD', prefix .. 'pending', number)
        else
            call('HSET', row, 'vector', vector)
            call('SADD', prefix .. 'unindexed', number)
        end
        local member = tostring(number)
        for term, count in pairs(term_counts(terms)) do
            call('HSET', string.format('%sterm:%d', prefix, term), member, string.format('%d', 400 * count / #terms))
        end
        call('HINCRBY', prefix .. 'totals', 'length', #terms / 4)
    end

    local at = 1
    while at <= #ARGV do
        local id, revision, record, fields, terms, passages = unpack(ARGV, at, at + 5)
        at = at + 6
        drop(id)
        local document = call('HINCRBY', prefix .. 'totals', 'last', passages) - passages + 1
        call('HINCRBY', prefix .. 'totals', 'passages', passages)
        call('HSET', prefix .. 'ids', id, document)
        call('HSET', prefix .. 'revisions', revision, document)
        call('HSET', prefix .. 'records', id, record)
        call('HSET', prefix .. 'document:' .. document,
            'id', id, 'revision', revision, 'passages', passages, 'terms', terms, 'fields', fields)
        for _, tag in ipairs(cjson.decode(fields).tags) do call('SADD', prefix .. 'tag:' .. tag, document) end
        for offset = 0, passages - 1 do
            put_passage(document + offset, document, unpack(ARGV, at + 3 * offset, at + 3 * offset + 2))
        end
        at = at + 3 * passages
    end
end

-- Takes or keeps a lease for a token and so many milliseconds, unless another token has it.
function scripts.hold()
    local lease, token = prefix .. 'lease:' .. ARGV[1], ARGV[2]
    if (call('GET', lease) or token) ~= token then return 0 end
    call('SET', lease, token)
    return call('PEXPIRE', lease, ARGV[3])
end

function scripts.delete()
    local deleted = {}
    for _, id in ipairs(ARGV) do
        if drop(id) then deleted[#deleted + 1] = id end
    end
    return deleted
end

function scripts.add_vectors()
    for at = 1, #ARGV, 3 do
        local number, last = span(ARGV[at], ARGV[at + 1], ARGV[at + 1])
        if number == last and call('SREM', prefix .. 'pending', number) == 1 then
            call('HSET', prefix .. 'passage:' .. number, 'vector', ARGV[at + 2])
            call('SADD', prefix .. 'unindexed', number)
        end
    end
end

-- Adding to the vector set is the slow part of a write, so it is done a few at a time, by whichever client is at hand.
function scripts.index_vectors()
    for _, number in ipairs(call('SRANDMEMBER', prefix .. 'unindexed', ARGV[1])) do
        local fields = field('document', field('passage', number, 'document'), 'fields')
        local vector = field('passage', number, 'vector')
        call('VADD', prefix .. 'vectors', 'FP32', vector, number, 'Q8', 'EF', 100, 'SETATTR', fields)
        call('SREM', prefix .. 'unindexed', number)
    end
    return call('SCARD', prefix .. 'unindexed')
end

function scripts.read()
    local found = {}
    for at = 2, #ARGV, 3 do
        local values, first, last = {}, span(unpack(ARGV, at, at + 2))
        for number = first, last do values[#values + 1] = field('passage', number, ARGV[1]) or '' end
        found[#found + 1] = values
    end
    return found
end

function scripts.terms()
    local found = {}
    for at, revision in ipairs(ARGV) do
        local document = call('HGET', prefix .. 'revisions', revision)
        found[at] = document and field('document', document, 'terms') or ''
    end
    return found
end

function scripts.statistics()
    local totals = call('HMGET', prefix .. 'totals', 'passages', 'length')
    local found = {call('HLEN', prefix .. 'ids'), tonumber(totals[1] or 0), tonumber(totals[2] or 0)}
    for _, term in ipairs(ARGV) do found[#found + 1] = call('HLEN', prefix .. 'term:' .. term) end
    return found
end

function scripts.folders()
    local found = {}
    for _, pair in ipairs(call('HVALS', prefix .. 'folders')) do
        if string.find(pair, ARGV[1], 1, true) then found[#found + 1] = pair end
    end
    return found
end

function scripts.describe()
    local found = {}
    for _, number in ipairs(ARGV) do
        local row = call('HMGET', prefix .. 'passage:' .. number, 'document', 'vector', 'terms')
        if row[1] then
            local names = call('HMGET', prefix .. 'document:' .. row[1], 'id', 'revision')
            for _, value in ipairs({names[1], names[2], number - row[1], row[2] or '', row[3]}) do
                found[#found + 1] = value
            end
        end
    end
    return found
end

function scripts.list()
    read_filter()
    -- Tags of which every document that passes has one, or nil if the test names none.
    local function required_tags(test)
        if test.tags and not test.negated then return test.tags end
        if test.operator == 'and' then
            for _, part in ipairs(test.parts) do
                local tags = required_tags(part)
                if tags then return tags end
            end
        end
    end

    local ids, seen = {}, {}
    local function scan(command, key, step)
        local cursor = '0'
        repeat
            local page = call(command, prefix .. key, cursor, 'COUNT', 100)
            cursor = page[1]
            for at = step, #page[2], step do
                local document = page[2][at]
                if #ids == limit then return end
                if not seen[document] and passes(document) then ids[#ids + 1] = field('document', document, 'id') end
                seen[document] = true
            end
        until cursor == '0'
    end

    local tags = where and required_tags(where)
    for _, tag in ipairs(tags or {}) do scan('SSCAN', 'tag:' .. tag, 1) end
    if not tags then scan('HSCAN', 'ids', 2) end
    return ids
end

function scripts.pending()
    read_filter()
    local numbers, found = call('SMEMBERS', prefix .. 'pending'), {}
    for at, number in ipairs(numbers) do numbers[at] = tonumber(number) end
    table.sort(numbers)
    for at, number in ipairs(first_passing(numbers)) do
        local document = field('passage', number, 'document')
        found[2 * at - 1], found[2 * at] = field('document', document, 'revision'), number - document
    end
    return found
end

function scripts.nearest()
    read_filter()
    local vector, effort, loose = ARGV[3], tonumber(ARGV[4]), ARGV[5]
    local total = call('VCARD', prefix .. 'vectors')
    if total == 0 then return {} end
    local count = math.min(limit, total)
    while true do
        local exact = effort == 0 or count > 10 * effort
        local options = exact and {'TRUTH'} or {'EF', math.max(effort, count)}
        if loose ~= '' then options[#options + 1], options[#options + 2] = 'FILTER', loose end
        local nearest = call('VSIM', prefix .. 'vectors', 'FP32', vector, 'COUNT', count, unpack(options))
        local found, exhausted = first_passing(nearest), #nearest < count or count == total
        if #found == limit or (exact and exhausted) then return found end
        if exhausted then effort = 0 else count = math.min(8 * count, total) end
    end
end

-- Passages are ordered by the summed weights of the terms that they hold, each raised by the term's share of them.
function scripts.shortlist()
    read_filter()
    local numbers, scores = {}, {}

    local function credit(number, percentage, weight)
        if not scores[number] then numbers[#numbers + 1], scores[number] = number, 0 end
        scores[number] = scores[number] + weight * (100 + percentage)
    end

    for term, weight in pairs(cjson.decode(ARGV[3])) do  -- These terms choose the passages.
        local postings = call('HGETALL', prefix .. 'term:' .. term)
        for at = 1, #postings, 2 do credit(postings[at], postings[at + 1], weight) end
    end
    for term, weight in pairs(cjson.decode(ARGV[4])) do
        for first = 1, #numbers, 1000 do
            local last = math.min(first + 999, #numbers)
            local some = call('HMGET', prefix .. 'term:' .. term, unpack(numbers, first, last))
            for at, percentage in ipairs(some) do
                if percentage then credit(numbers[first + at - 1], percentage, weight) end
            end
        end
    end
    table.sort(numbers, function(a, b) return scores[a] > scores[b] end)
    local found = {}
    for at, number in ipairs(first_passing(numbers)) do
        found[2 * at - 1], found[2 * at] = number, field('passage', number, 'terms')
    end
    return found
end
