/* A row's time is a date, a Unix time, or an offset in the unit that the cell or the heading names.
 * The rows are read whole and sorted, and their times then count from the first. */
#include "measure/replay/trace.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "base/text.h"
#include "measure/replay/mooncake.h"
#include "record/cell.h"
#include "record/inputs.h"
#include "record/table.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define DAY_S INT64_C(86400)
#define RUN_MAX_DAYS 31
#define UNIX_TIME_MIN 1e9
#define OFFSET_MAX_NS 4.5e18 /* so that the difference of two fits */

/* A spreadsheet's numbers for the days of this century. */
#define SHEET_DAY_MIN 36526
#define SHEET_DAY_MAX 73050

enum {
    COLUMN_TIME,
    COLUMN_INPUT,
    COLUMN_OUTPUT
};

static const table_column columns[] = {
    {"timestamp|arrival_s|arrival_ms|arrival_us|arrival_ns|arrival_days|arrival|arrival_time|"
     "arrived_at|timestamp_s|timestamp_ms|time_s|time_ms|time",
     true},
    {"input_tokens|ContextTokens|prompt_tokens|request_tokens|input_length|num_prefill_tokens",
     true},
    {"output_tokens|GeneratedTokens|completion_tokens|response_tokens|output_length|"
     "num_decode_tokens",
     true},
};

typedef enum time_kind {
    TIME_UNSEEN,
    TIME_DATE,
    TIME_UNIX,
    TIME_OFFSET
} time_kind;

typedef struct reader {
    table *table;
    int64_t unit_ns; /* that the heading names, or 0 */
    time_kind kind;
    replay_trace *trace;
} reader;

/* The ns in a unit of time, or 0 if the word is none. */
static int64_t unit_named(slice word)
{
    static const struct {
        const char *names;
        int64_t ns;
    } units[] = {
        {"ns nanoseconds", 1},          {"us µs microseconds", NS_PER_US},
        {"ms milliseconds", NS_PER_MS}, {"s sec seconds", NS_PER_S},
        {"min minutes", 60 * NS_PER_S}, {"h hours", 3600 * NS_PER_S},
        {"days", DAY_S * NS_PER_S},
    };
    for (size_t i = 0; i < COUNT_OF(units); i++) {
        for (slice rest = slice_of(units[i].names); rest.size > 0;) {
            if (cell_names_match(word, text_cut(&rest, ' '))) {
                return units[i].ns;
            }
        }
    }
    return 0;
}

static int64_t unit_in_heading(const char *heading)
{
    int64_t unit_ns = 0;
    for (slice rest = slice_of(heading); !unit_ns && rest.size > 0;) {
        slice word = {rest.data, strcspn(rest.data, "_- ()[]")};
        unit_ns = unit_named(word);
        rest = slice_from(rest, MIN(rest.size, word.size + 1));
    }
    return unit_ns;
}

static tw_status read_arrival(reader *r, int64_t *ns, tw_error *error)
{
    slice text = table_cell(r->table, COLUMN_TIME);
    if (cell_is_missing(text)) {
        return table_fail(r->table, COLUMN_TIME, "is neither a date nor a number", error);
    }
    time_kind kind = TIME_DATE;
    double number = 0;
    int64_t unit_ns = unit_named(cell_cut_unit(&text));
    unit_ns = unit_ns ? unit_ns : r->unit_ns;
    if (cell_number(text, 0, &number) != CELL_MALFORMED) {
        TRY(table_number(r->table, COLUMN_TIME, &number, error));
        kind = !unit_ns && number >= UNIX_TIME_MIN ? TIME_UNIX : TIME_OFFSET;
    }
    if (kind == TIME_OFFSET) {
        number *= (double)(unit_ns ? unit_ns : NS_PER_S);
        if (!(number >= 0 && number < OFFSET_MAX_NS)) {
            return table_fail(r->table, COLUMN_TIME, number < 0 ? "is negative" : "is too large",
                              error);
        }
        *ns = llround(number);
    } else {
        TRY(table_time(r->table, COLUMN_TIME, ns, error));
    }
    if (r->kind && (r->kind == TIME_OFFSET) != (kind == TIME_OFFSET)) {
        return table_fail(r->table, COLUMN_TIME,
                          "is not like the times above it; use only dates, or only seconds", error);
    }
    r->kind = kind;
    return TW_OK;
}

static tw_status read_tokens(const reader *r, size_t column, uint32_t *tokens, tw_error *error)
{
    /* A count has no fraction, so 4,808 and 4.808 are thousands; 4.000 could be either. */
    slice text = table_cell(r->table, column);
    double value = NAN;
    bool whole = false;
    for (unsigned mark = CONVENTION_POINT; mark <= CONVENTION_COMMA; mark++) {
        double reading = NAN;
        if (cell_number(text, mark, &reading) == CELL_READ && reading == floor(reading)) {
            if (whole && reading != value) {
                TRY(table_number(r->table, column, &reading, error));
            }
            value = reading;
            whole = true;
        }
    }
    if (!(value >= 0 && value <= REPLAY_TOKENS_MAX)) {
        char problem[64];
        snprintf(problem, sizeof problem, "is not a whole number of tokens up to %d",
                 REPLAY_TOKENS_MAX);
        return table_fail(r->table, column, problem, error);
    }
    *tokens = (uint32_t)value;
    return TW_OK;
}

static tw_status read_rows(reader *r, tw_error *error)
{
    replay_trace *trace = r->trace;
    for (;;) {
        bool found = false;
        TRY(table_next(r->table, &found, error));
        if (!found || BUFFER_COUNT(trace->requests, replay_request) == REPLAY_REQUESTS_MAX) {
            trace->too_long = found;
            return trace->requests.failed ? fail_memory(error) : TW_OK;
        }
        replay_request request = {0};
        TRY(read_arrival(r, &request.arrival_ns, error));
        TRY(read_tokens(r, COLUMN_INPUT, &request.input_tokens, error));
        TRY(read_tokens(r, COLUMN_OUTPUT, &request.output_tokens, error));
        trace_add(trace, &request);
    }
}

static int compare_arrivals(const void *a, const void *b)
{
    return ORDER(((const replay_request *)a)->arrival_ns, ((const replay_request *)b)->arrival_ns);
}

static bool may_be_sheet_days(const reader *r, double first_s, double last_s)
{
    return r->kind == TIME_OFFSET && !r->unit_ns && first_s >= SHEET_DAY_MIN &&
           last_s <= SHEET_DAY_MAX && last_s - first_s <= RUN_MAX_DAYS;
}

static tw_status schedule(const reader *r, const replay_options *options, tw_error *error)
{
    replay_trace *trace = r->trace;
    replay_request *requests = BUFFER_ITEMS(trace->requests, replay_request);
    size_t count = BUFFER_COUNT(trace->requests, replay_request);
    if (count == 0) {
        return fail(error, TW_INVALID, "%s has no request with tokens in and out", options->trace);
    }
    if (trace->too_long && !options->requests) {
        return fail(error, TW_INVALID, "%s has over %d requests; --requests takes the first ones",
                    options->trace, REPLAY_REQUESTS_MAX);
    }
    if (trace->reordered) {
        qsort(requests, count, sizeof *requests, compare_arrivals);
    }
    int64_t first_ns = requests[0].arrival_ns;
    if (may_be_sheet_days(r, (double)first_ns / NS_PER_S,
                          (double)requests[count - 1].arrival_ns / NS_PER_S)) {
        return fail(error, TW_INVALID,
                    "%s: a time like %.5f may be seconds or a spreadsheet's date; name the column "
                    "arrival_s or arrival_days",
                    options->trace, (double)first_ns / NS_PER_S);
    }
    count = options->requests ? MIN(count, options->requests) : count;
    trace->requests.size = count * sizeof *requests;
    double days = ((double)requests[count - 1].arrival_ns - (double)first_ns) / options->speed /
                  (double)(DAY_S * NS_PER_S);
    if (days > RUN_MAX_DAYS) {
        return fail(error, TW_INVALID,
                    "%s would take %.0f days, and the limit is %d; check its times, or use "
                    "--speed or --requests",
                    options->trace, ceil(days), RUN_MAX_DAYS);
    }
    for (replay_request *q = requests; q < requests + count; q++) {
        q->arrival_ns =
            llround((double)((uint64_t)q->arrival_ns - (uint64_t)first_ns) / options->speed);
    }
    return TW_OK;
}

static tw_status read_table(reader *r, FILE *file, const char *name, tw_error *error)
{
    TRY(table_open(file, name, columns, COUNT_OF(columns), &r->table, error));
    r->unit_ns = unit_in_heading(table_heading(r->table, COLUMN_TIME));
    return read_rows(r, error);
}

tw_status trace_read(const replay_options *options, replay_trace *trace, tw_error *error)
{
    *trace = (replay_trace){0};
    FILE *file = fopen(options->trace, "re");
    if (!file) {
        return fail(error, TW_INVALID, "%s: %s", options->trace, strerror(errno));
    }
    reader r = {.trace = trace};
    tw_status status = input_has_records(file, options->trace)
                           ? mooncake_read(file, options->trace, trace, error)
                           : read_table(&r, file, options->trace, error);
    status = status == TW_OK ? schedule(&r, options, error) : status;
    if (ferror(file)) {
        status = error->status = TW_INVALID; /* such as a folder */
    }
    table_close(r.table);
    fclose(file);
    return status;
}

void trace_describe(const replay_options *options, const replay_trace *trace, json_t *record)
{
    buffer name = {0};
    buffer_add_text(&name, basename(options->trace));
    if (options->speed != 1) {
        buffer_printf(&name, " at %gx", options->speed);
    }
    record_put(record, "settings", "trace", record_text(buffer_text(&name)));
    buffer_free(&name);
    if (trace->empty_rows > 0) {
        record_note(record, NULL, "Rows of the trace with 0 tokens in or out were left out: %zu.",
                    trace->empty_rows);
    }
    if (trace->reordered) {
        record_note(record, NULL, "The trace's rows were out of order, and went by their times.");
    }
    if (trace->too_long) {
        record_note(record, NULL, "Only the first %d requests of the trace were read.",
                    REPLAY_REQUESTS_MAX);
    }
}
