-- Makes wrk send the requests of a file in turn, and end with a line of JSON.
-- Each request in the file is its length on a line, and then its bytes.
local requests = {}
local sent = 0

function init(arguments)
    local file = assert(io.open(arguments[1], "rb"))
    for length in file:lines() do
        requests[#requests + 1] = file:read(tonumber(length))
    end
end

function request()
    sent = sent + 1
    return requests[sent % #requests + 1]
end

function done(summary)
    local errors = summary.errors
    print(string.format('{"requests": %.0f, "bytes": %.0f, "seconds": %f, "errors": %d}',
        summary.requests, summary.bytes, summary.duration / 1e6,
        errors.connect + errors.read + errors.write + errors.status))
end
