/* The output of gpu-burn: a list of GPUs, lines of progress, and OK or FAULTY for each GPU. */
#include "fleet/input/tool_log.h"

typedef struct burn {
    log_run gpus[LOG_GPUS_MAX];
    buffer rates[LOG_GPUS_MAX]; /* of doubles */
    bool judged[LOG_GPUS_MAX];
    size_t count;
} burn;

static bool recognises(slice head)
{
    return log_has(head, "proc'd:") || log_has(head, "Burning for ") ||
           log_has(head, "Using compare file:");
}

/* "GPU 0: NVIDIA H100 (UUID: GPU-...)" at the start, and "GPU 0: OK" at the end. */
static tw_status take_gpu(tool_log *log, burn *b, slice line, tw_error *error)
{
    uint64_t number = 0;
    slice rest = line;
    if (!text_number(text_cut(&rest, ':'), &number) || number >= LOG_GPUS_MAX) {
        return TW_OK;
    }
    log_run *gpu = &b->gpus[number];
    rest = trim_spaces(rest);
    slice uuid = log_after(rest, "(UUID:");
    if (uuid.size > 0) {
        gpu->uuid = log_name_of(text_cut(&uuid, ')'));
        gpu->model = log_name_of(trim_spaces(text_cut(&rest, '(')));
        return TW_OK;
    }
    if (slice_is(rest, "FAULTY")) {
        log_blame(gpu, RUN_WRONG, slice_of("gpu-burn says FAULTY"));
    } else if (!slice_is(rest, "OK")) {
        return log->rest.size == 0 ? TW_OK : log_fail_unknown(log, line, error);
    }
    b->judged[number] = true;
    b->count = MAX(b->count, number + 1);
    return TW_OK;
}

/* "50.0%  proc'd: 80 (900 Gflop/s) - 80 (910 Gflop/s)   errors: 0 - 3  (WARNING!)  temps: ..." */
static tw_status take_progress(tool_log *log, burn *b, slice line, tw_error *error)
{
    if (!log_has(line, "temps:")) {
        return TW_OK; /* another process wrote into it, or the log ends here */
    }
    slice errors = log_after(line, "errors:");
    size_t gpu = 0;
    for (slice rates = {line.data, (size_t)(errors.data - line.data)};
         errors.size > 0 && log_has(rates, "("); gpu++) {
        rates = log_after(rates, "(");
        double rate = log_number(log_word(&rates));
        if (gpu == LOG_GPUS_MAX || isnan(rate) || !slice_is(log_word(&rates), "Gflop/s)")) {
            return log_fail_unknown(log, line, error);
        }
        /* A line repeats the rate of each GPU that has no new result. */
        size_t count = BUFFER_COUNT(b->rates[gpu], double);
        if (rate > 0 && (count == 0 || BUFFER_ITEMS(b->rates[gpu], double)[count - 1] != rate)) {
            LIST_ADD(b->rates[gpu], rate);
        }
    }
    b->count = MAX(b->count, gpu);
    gpu = 0;
    for (slice word = log_word(&errors); word.size > 0 && !slice_is(word, "temps:");
         word = log_word(&errors)) {
        if (starts_with_digit(word) && gpu < b->count && log_number(word) > 0) {
            log_blame(&b->gpus[gpu], RUN_WRONG, slice_of("gpu-burn counted errors"));
        }
        gpu += starts_with_digit(word);
        if (log_has(word, "DIED") && gpu > 0 && gpu <= b->count) {
            log_blame(&b->gpus[gpu - 1], RUN_FAILED, slice_of("its process died in gpu-burn"));
        }
    }
    return TW_OK;
}

/* The first rate has the start in it, so it is left out if there are others. */
static double median_of(buffer *rates)
{
    size_t count = BUFFER_COUNT(*rates, double);
    if (count == 0) {
        return NAN;
    }
    size_t first = count > 1;
    sort_numbers(BUFFER_ITEMS(*rates, double) + first, count - first);
    return quantile_of(BUFFER_ITEMS(*rates, double) + first, count - first, 0.5);
}

static void clear(burn *b)
{
    for (size_t i = 0; i < LOG_GPUS_MAX; i++) {
        buffer_free(&b->rates[i]);
    }
    memset(b, 0, sizeof *b);
}

static tw_status add_gpus(tool_log *log, burn *b, tw_error *error)
{
    if (b->count == 0) {
        log_run host = {-1};
        log_cut_off(log, &host);
        return log_add_result(log, &host, "gpu_burn_gflops", NAN, error);
    }
    /* With -i, the list has every GPU of the host, and the results only one. */
    bool listed = b->count == LOG_GPUS_MAX || !b->gpus[b->count].uuid.text[0];
    for (size_t i = 0; i < b->count; i++) {
        log_run *gpu = &b->gpus[i];
        gpu->number = (int)i;
        gpu->uuid = listed ? gpu->uuid : (log_name){""};
        if (!b->judged[i]) {
            log_cut_off(log, gpu);
        } else if (b->rates[i].size == 0) {
            /* gpu-burn calls a GPU OK if it hung before its first result. */
            log_blame(gpu, RUN_DOUBTFUL, slice_of("it did no work in gpu-burn"));
        }
        TRY(log_add_result(log, gpu, "gpu_burn_gflops", median_of(&b->rates[i]), error));
    }
    clear(b);
    return TW_OK;
}

static tw_status read_lines(tool_log *log, burn *b, tw_error *error)
{
    for (slice line; log_line(log, &line);) {
        /* Another run may follow in the same file. */
        if (b->count > 0 && (log_has(line, "Burning for ") ||
                             (log_has(line, "GPU 0:") && log_has(line, "(UUID:")))) {
            TRY(add_gpus(log, b, error));
        }
        if (log_has(line, "proc'd:")) {
            TRY(take_progress(log, b, line, error));
        } else if (log_has(line, "Initialized device")) {
            log_set(log, "precision", "%s%s", log_has(line, "DOUBLES") ? "double" : "float",
                    log_has(line, "Tensor Cores") ? " with tensor cores" : "");
        } else if (text_skip(&line, "GPU ")) {
            TRY(take_gpu(log, b, line, error));
        }
    }
    return add_gpus(log, b, error);
}

static tw_status read_log(tool_log *log, tw_error *error)
{
    burn *b = calloc(1, sizeof *b);
    if (!b) {
        return fail_memory(error);
    }
    tw_status status = read_lines(log, b, error);
    clear(b);
    free(b);
    return status;
}

const tool gpu_burn_tool = {"gpu_burn", recognises, read_log};
