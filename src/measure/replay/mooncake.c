#include "measure/replay/mooncake.h"

#include "base/clock.h"
#include "base/scan.h"

#include <inttypes.h>
#include <math.h>

#define LINE_MAX_BYTES MIB
#define TIME_MAX_MS 4.5e12

static tw_status take_number(const json_t *row, const char *name, double most, double *number,
                             tw_error *error)
{
    const json_t *value = json_object_get(row, name);
    *number = json_number_value(value);
    if (!json_is_number(value) || *number < 0 || *number > most) {
        return fail(error, TW_INVALID, "expected \"%s\", a number from 0 to %.0f", name, most);
    }
    return TW_OK;
}

static tw_status take_row(const json_t *row, replay_trace *trace, tw_error *error)
{
    double ms = 0;
    double input = 0;
    double output = 0;
    TRY(take_number(row, "timestamp", TIME_MAX_MS, &ms, error));
    TRY(take_number(row, "input_length", REPLAY_TOKENS_MAX, &input, error));
    TRY(take_number(row, "output_length", REPLAY_TOKENS_MAX, &output, error));
    const json_t *ids = json_object_get(row, "hash_ids");
    replay_request request = {
        llround(ms * NS_PER_MS), (uint32_t)input, (uint32_t)output,
        (uint32_t)BUFFER_COUNT(trace->blocks, uint64_t),
        (uint32_t)MIN(json_array_size(ids), divide_up((uint64_t)input, MOONCAKE_BLOCK_TOKENS))};
    for (size_t i = 0; i < request.block_count; i++) {
        if (!json_is_integer(json_array_get(ids, i))) {
            return fail(error, TW_INVALID, "hash_ids must be whole numbers");
        }
        buffer_append(&trace->blocks,
                      &(uint64_t){(uint64_t)json_integer_value(json_array_get(ids, i))},
                      sizeof(uint64_t));
    }
    trace_add(trace, &request);
    return trace->blocks.failed || trace->requests.failed ? fail_memory(error) : TW_OK;
}

static tw_status take_line(slice line, replay_trace *trace, tw_error *error)
{
    if (line.size == LINE_MAX_BYTES - 1) {
        return fail(error, TW_INVALID, "the line is over 1 MiB");
    }
    text_skip(&line, "\xef\xbb\xbf");
    if (trim_spaces(line).size == 0) {
        return TW_OK;
    }
    trace->too_long = BUFFER_COUNT(trace->requests, replay_request) == REPLAY_REQUESTS_MAX;
    json_error_t problem;
    json_t *row = json_loadb(line.data, line.size, 0, &problem);
    tw_status status =
        row ? TW_OK
            : fail(error, TW_INVALID, "this is not a whole JSON object in UTF-8: %s", problem.text);
    if (row && !trace->too_long) {
        status = take_row(row, trace, error);
    }
    json_decref(row);
    return status;
}

tw_status mooncake_read(FILE *file, const char *name, replay_trace *trace, tw_error *error)
{
    char *line = malloc(LINE_MAX_BYTES);
    tw_status status = line ? TW_OK : fail_memory(error);
    for (uint64_t number = 1;
         status == TW_OK && !trace->too_long && fgets(line, LINE_MAX_BYTES, file); number++) {
        /* A line of UTF-16 starts with a NUL or has one early, and must not pass for an empty one.
         */
        status = take_line(line[0] ? slice_of(line) : (slice){line, 1}, trace, error);
        if (status != TW_OK) {
            error_prefix(error, "%s, line %" PRIu64, name, number);
        }
    }
    free(line);
    return status;
}
