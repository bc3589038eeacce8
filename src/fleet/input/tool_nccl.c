/* The output of nccl-tests: a header, a line for each rank, a table of sizes, and a last line with
 * the average. A test's figure is the bus bandwidth at its largest size, out of place. */
#include "fleet/input/collectives.h"

#define HOSTS_MAX 16384
#define COLUMNS_MAX 32

typedef struct test {
    bool open;
    buffer members;
    log_run run;
    log_name collective;
    double max_bytes;
    size_t busbw_column;    /* from 1; or 0 before the headings */
    uint32_t error_columns; /* a bit for each */
    size_t width;
    double size, gb_per_s;
} test;

static bool recognises(slice head)
{
    return (log_has(head, "nThread ") && log_has(head, " minBytes ")) ||
           log_has(head, "Test NCCL failure") || log_has(head, "Test CUDA failure");
}

/* The output of old versions does not name its collective, but the file's name may. */
static log_name collective_in(slice text)
{
    static const char *const names[][2] = {{"all_reduce", "allreduce"},
                                           {"all_gather", "allgather"},
                                           {"reduce_scatter", "reducescatter"},
                                           {"alltoallv", "all_to_allv"},
                                           {"alltoall", "all_to_all"},
                                           {"sendrecv", "send_recv"},
                                           {"broadcast", "bcast"},
                                           {"hypercube", "hypercube"},
                                           {"scatter", "scatter"},
                                           {"gather", "gather"},
                                           {"reduce", "reduce"}};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (log_has(text, names[i][0]) || log_has(text, names[i][1])) {
            return log_name_of(slice_of(names[i][0]));
        }
    }
    return (log_name){""};
}

static void end_test(tool_log *log, test *t, bool whole)
{
    fleet *f = log->fleet;
    if (!t->open) {
        return;
    }
    if ((!whole || t->size == 0) && t->run.state == RUN_VALID) {
        log_cut_off(log, &t->run);
    }
    if (t->members.size == 0) {
        fleet_warn_unread(f, "cut_off", "Tests of NCCL that ended before they named their hosts");
    }
    log_name collective =
        t->collective.text[0] ? t->collective : collective_in(slice_of(basename(f->source)));
    FOR_EACH (collective_member, m, t->members) {
        *m = (collective_member){m->host,
                                 m->model,
                                 string_add(&f->labels, slice_of(collective.text)),
                                 string_add(&f->labels, slice_of(t->run.cause.text)),
                                 (uint32_t)BUFFER_COUNT(t->members, collective_member),
                                 t->run.state,
                                 t->max_bytes,
                                 t->gb_per_s};
    }
    buffer_add(&f->collectives, buffer_slice(&t->members));
    f->collectives.failed |= t->members.failed;
    buffer_clear(&t->members);
    *t = (test){.members = t->members};
}

/* "Rank  0 Group  0 Pid   1887 on   worker-1 device  0 [0x8d] NVIDIA H100 80GB HBM3" */
static tw_status take_rank(tool_log *log, test *t, slice line, tw_error *error)
{
    slice rest = log_after(line, " on ");
    string_table *labels = &log->fleet->labels;
    collective_member one = {string_add(labels, slice_of(log_name_of(log_word(&rest)).text)),
                             string_add(labels, slice_of(log_name_of(log_after(rest, "] ")).text))};
    FOR_EACH (const collective_member, m, t->members) {
        if (m->host == one.host) {
            return TW_OK;
        }
    }
    if (BUFFER_COUNT(t->members, collective_member) == HOSTS_MAX) {
        return fail(error, TW_INVALID, "the test has over %d hosts", HOSTS_MAX);
    }
    if (one.host) {
        LIST_ADD(t->members, one);
    }
    return TW_OK;
}

static void take_headings(test *t, slice line)
{
    t->busbw_column = t->width = t->error_columns = 0;
    for (slice word = log_word(&line); word.size > 0 && t->width < COLUMNS_MAX;
         word = log_word(&line)) {
        if (slice_is(word, "#wrong")) {
            t->error_columns |= 1U << t->width;
        }
        t->width++;
        t->busbw_column = !t->busbw_column && slice_is(word, "busbw") ? t->width : t->busbw_column;
    }
}

/* Lines of NCCL_DEBUG may come between the rows, or inside one. */
static void take_row(test *t, slice line)
{
    slice words[COLUMNS_MAX];
    size_t count = 0;
    while (count < COLUMNS_MAX && (words[count] = log_word(&line)).size > 0) {
        count++;
    }
    /* Old versions leave out the cell of an operation or a root that the collective does not have.
     */
    size_t lacking = t->width > count ? t->width - count : 0;
    if (lacking > 2 || count < 6 || t->busbw_column <= lacking + 1) {
        return;
    }
    double size = log_number(words[0]);
    double gb_per_s = log_number(words[t->busbw_column - 1 - lacking]);
    if (isnan(gb_per_s) || isnan(log_number(words[1]))) {
        return;
    }
    for (size_t i = lacking; i < t->width; i++) {
        if (t->error_columns >> i & 1 && log_number(words[i - lacking]) > 0) {
            log_blame(&t->run, RUN_WRONG, slice_of("nccl-tests counted wrong values"));
        }
    }
    if (size > t->size) {
        t->size = size;
        t->gb_per_s = gb_per_s;
    }
}

static tw_status take_line(tool_log *log, test *t, slice line, tw_error *error)
{
    slice start = line;
    slice first = log_word(&start);
    /* `srun --label` and `mpirun --tag-output` put the rank before each line. */
    if (slice_ends_with(first, slice_of(":")) &&
        (starts_with_digit(first) || first.data[0] == '[')) {
        line = trim_spaces(start);
    }
    text_skip(&line, "#");
    line = trim_spaces(line);
    slice rest = log_after(line, "maxBytes");
    if (log_has(line, "Collective test starting:")) {
        end_test(log, t, false);
        t->collective = collective_in(line);
    } else if (log_has(line, "nThread ") && rest.size > 0) {
        end_test(log, t, false);
        t->open = true;
        t->max_bytes = log_number(log_word(&rest));
    } else if (log_has(line, "Test NCCL failure") || log_has(line, "Test CUDA failure")) {
        t->open = true;
        log_blame(&t->run, RUN_FAILED, line);
    } else if (!t->open) {
        return TW_OK;
    } else if (slice_starts_with(line, slice_of("Rank ")) && log_has(line, " device ")) {
        return take_rank(log, t, line, error);
    } else if (slice_starts_with(line, slice_of("size ")) && log_has(line, "count")) {
        take_headings(t, line);
        return t->busbw_column || log->rest.size == 0 ? TW_OK : log_fail_unknown(log, line, error);
    } else if (slice_starts_with(line, slice_of("(B)")) && !log_has(line, "(GB/s)") &&
               log->rest.size > 0) {
        return log_fail_unknown(log, line, error);
    } else if (log_has(line, "Out of bounds values") && log_has(line, "FAILED")) {
        log_blame(&t->run, RUN_WRONG, slice_of("nccl-tests counted wrong values"));
    } else if (log_has(line, "Avg bus bandwidth")) {
        end_test(log, t, true);
    } else if (t->busbw_column && starts_with_digit(line)) {
        take_row(t, line);
    }
    return TW_OK;
}

static tw_status read_log(tool_log *log, tw_error *error)
{
    test t = {0};
    tw_status status = TW_OK;
    for (slice line; status == TW_OK && log_line(log, &line);) {
        status = take_line(log, &t, line, error);
    }
    t.open |= t.collective.text[0] != '\0';
    end_test(log, &t, false);
    buffer_free(&t.members);
    return status;
}

const tool nccl_tool = {"nccl", recognises, read_log};
