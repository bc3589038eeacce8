/* The output of nvbandwidth on one host, as text or as JSON. Each test has a matrix whose columns
 * are GPUs, and whose rows are GPUs too, or CPUs. A GPU's figure is its worst in the matrix. */
#include "fleet/input/tool_log.h"
#include "record/record.h"

#define TESTS_MAX 64

typedef struct matrix {
    log_name metric;
    bool is_latency;
    bool rows_are_gpus;
    double worst[LOG_GPUS_MAX];
} matrix;

typedef struct bandwidths {
    log_run host; /* has the state of all */
    log_name models[LOG_GPUS_MAX];
    size_t gpus;
    matrix tests[TESTS_MAX];
    size_t count;
} bandwidths;

static bool recognises(slice head)
{
    return log_has(head, "nvbandwidth Version") || log_has(head, "\"nvbandwidth\"") ||
           log_has(head, "memcpy CE ") || log_has(head, "memcpy SM ");
}

/* "0: NVIDIA H100 80GB HBM3 (00000000:18:00)" */
static void take_device(bandwidths *b, slice text)
{
    uint64_t number = 0;
    if (text_number(text_cut(&text, ':'), &number) && number < LOG_GPUS_MAX) {
        b->models[number] = log_name_of(trim_spaces(text_cut(&text, '(')));
        b->gpus = MAX(b->gpus, number + 1);
    }
}

/* `description` is like "memcpy CE GPU(row) -> GPU(column) bandwidth (GB/s)". */
static tw_status start_matrix(tool_log *log, bandwidths *b, slice test, slice description,
                              tw_error *error)
{
    bool is_latency = log_has(description, "(ns)");
    if (b->count == TESTS_MAX || log_has(test, "multinode") ||
        (!is_latency && !log_has(description, "(GB/s)"))) {
        return log_fail_unknown(log, description, error);
    }
    matrix *m = &b->tests[b->count++];
    *m = (matrix){.is_latency = is_latency, .rows_are_gpus = log_has(description, "GPU(row)")};
    snprintf(m->metric.text, sizeof m->metric.text, "%.200s_%s", log_name_of(test).text,
             is_latency ? "ns" : "gb_per_s");
    for (size_t i = 0; i < LOG_GPUS_MAX; i++) {
        m->worst[i] = NAN;
    }
    return TW_OK;
}

static tw_status take_cell(tool_log *log, bandwidths *b, size_t row, size_t column, slice text,
                           tw_error *error)
{
    matrix *m = &b->tests[b->count - 1];
    double value = log_number(text);
    if (MAX(row, column) >= LOG_GPUS_MAX || (isnan(value) && !slice_is(text, "N/A"))) {
        return log_fail_unknown(log, text, error);
    }
    /* Early versions print 0.00 for a GPU with itself. */
    if (!(m->rows_are_gpus && row == column && value == 0)) {
        double (*worse)(double, double) = m->is_latency ? fmax : fmin;
        m->worst[column] = worse(m->worst[column], value);
        m->worst[row] = m->rows_are_gpus ? worse(m->worst[row], value) : m->worst[row];
    }
    b->gpus = MAX(b->gpus, column + 1);
    return TW_OK;
}

static tw_status take_row(tool_log *log, bandwidths *b, slice line, tw_error *error)
{
    uint64_t row = 0;
    text_number(log_word(&line), &row);
    size_t column = 0;
    for (slice word = log_word(&line); word.size > 0; word = log_word(&line)) {
        TRY(take_cell(log, b, row, column++, word, error));
    }
    return TW_OK;
}

static tw_status read_text(tool_log *log, bandwidths *b, tw_error *error)
{
    slice test = {0}; /* until its sum has come */
    size_t rows = 0;  /* 1 after a description, and then 1 more for the heading and for each row */
    bool skips = false;
    slice before = slice_of("");
    for (slice line; log_line(log, &line); before = line) {
        slice rest = line;
        if (text_skip(&rest, "Device ")) {
            /* In newer versions, the host's name comes before the first device. */
            if (b->gpus == 0 && before.size > 0 && !log_has(before, " ")) {
                log->host = log_name_of(before);
            }
            take_device(b, rest);
        } else if (text_skip(&rest, "Running ")) {
            if (test.data) {
                log_cut_off(log, &b->host);
            }
            test = text_cut(&rest, '.');
            rows = 0;
        } else if (log_has(line, "ERROR") || log_has(line, "ASSERT") ||
                   log_has(line, "Invalid value")) {
            log_blame(&b->host, log_has(line, "Invalid value") ? RUN_WRONG : RUN_FAILED, line);
        } else if (slice_starts_with(line, slice_of("SUM ")) ||
                   slice_starts_with(line, slice_of("Waiv"))) {
            test = (slice){0};
            rows = 0;
        } else if (test.data && log_has(line, "(column)")) {
            /* A test in both directions has a matrix for each, and then their total. */
            skips = log_has(line, "Read1") || log_has(line, "Read2") || log_has(line, "Write1") ||
                    log_has(line, "Write2");
            rows = 1;
            if (!skips) {
                TRY(start_matrix(log, b, test, line, error));
            }
        } else if (rows > 0 && starts_with_digit(line) && rows++ > 1 && !skips &&
                   log->rest.size > 0) {
            TRY(take_row(log, b, line, error));
        }
    }
    if (test.data) {
        log_cut_off(log, &b->host);
    }
    return TW_OK;
}

static tw_status take_testcase(tool_log *log, bandwidths *b, const json_t *test, tw_error *error)
{
    slice status = slice_of(member_text(test, "status"));
    if (slice_is(status, "Waived")) {
        return TW_OK;
    }
    if (!slice_is(status, "Passed")) {
        log_blame(&b->host, slice_is(status, "Error") ? RUN_FAILED : RUN_DOUBTFUL,
                  slice_of(member_text(test, "name")));
        return TW_OK;
    }
    TRY(start_matrix(log, b, slice_of(member_text(test, "name")),
                     slice_of(member_text(test, "bandwidth_description")), error));
    const json_t *rows = json_object_get(test, "bandwidth_matrix");
    for (size_t row = 0; row < json_array_size(rows); row++) {
        const json_t *cells = json_array_get(rows, row);
        for (size_t column = 0; column < json_array_size(cells); column++) {
            const char *cell = json_string_value(json_array_get(cells, column));
            TRY(take_cell(log, b, row, column, slice_of(cell ? cell : ""), error));
        }
    }
    return TW_OK;
}

static tw_status read_json(tool_log *log, bandwidths *b, tw_error *error)
{
    json_t *document = log_json(log);
    const json_t *all = json_object_get(document, "nvbandwidth");
    const json_t *devices = json_object_get(all, "GPU Device list");
    const json_t *tests = json_object_get(all, "testcases");
    for (size_t i = 0; i < json_array_size(devices); i++) {
        const char *device = json_string_value(json_array_get(devices, i));
        take_device(b, slice_of(device ? device : ""));
    }
    if (member_text(all, "Hostname")[0]) {
        log->host = log_name_of(slice_of(member_text(all, "Hostname")));
    }
    if (json_object_get(all, "error")) {
        log_blame(&b->host, RUN_FAILED, slice_of(member_text(all, "error")));
    }
    tw_status status = TW_OK;
    for (size_t i = 0; status == TW_OK && i < json_array_size(tests); i++) {
        status = take_testcase(log, b, json_array_get(tests, i), error);
    }
    json_decref(document);
    return status;
}

static tw_status add_gpus(tool_log *log, bandwidths *b, tw_error *error)
{
    bool added = false;
    if (b->count == 0 && b->host.state == RUN_VALID) {
        log_cut_off(log, &b->host);
    }
    b->host.number = -1;
    if (b->host.state != RUN_VALID) {
        return log_add_run(log, &b->host, &added, error);
    }
    for (size_t i = 0; i < b->gpus; i++) {
        log_run gpu = {(int)i, .model = b->models[b->models[i].text[0] ? i : 0]};
        TRY(log_add_run(log, &gpu, &added, error));
        for (const matrix *m = b->tests; added && m < b->tests + b->count; m++) {
            if (!isnan(m->worst[i])) {
                TRY(runs_add_value(log->fleet, m->metric.text, m->worst[i], error));
            }
        }
    }
    return TW_OK;
}

static tw_status read_log(tool_log *log, tw_error *error)
{
    bandwidths *b = calloc(1, sizeof *b);
    if (!b) {
        return fail_memory(error);
    }
    tw_status status =
        (log_has(log->text, "\"nvbandwidth\"") ? read_json : read_text)(log, b, error);
    status = status == TW_OK ? add_gpus(log, b, error) : status;
    free(b);
    return status;
}

const tool nvbandwidth_tool = {"nvbandwidth", recognises, read_log};
