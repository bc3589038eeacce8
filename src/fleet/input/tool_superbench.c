/* SuperBench's results-summary.jsonl: a line for each host, with keys like
 * "gemm-flops/fp16_flops:3" for GPU 3, and keys with no number for the whole host. */
#include "fleet/input/tool_log.h"
#include "record/record.h"

static bool recognises(slice head)
{
    slice line = text_cut(&head, '\n');
    return log_has(line, "{") && log_has(line, "\"node\":") && log_has(line, "/");
}

/* In these a number after the key is a GPU's. In others it may be a network card's or a process's.
 */
static bool runs_on_each_gpu(slice key)
{
    static const char *const names[] = {"kernel-launch", "gemm-flops", "mem-bw",
                                        "cublas",        "cudnn",      "hipblaslt",
                                        "matmul",        "gpu-stream", "tensorrt-inference",
                                        "ort-inference"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        if (slice_starts_with(key, slice_of(names[i]))) {
            return true;
        }
    }
    return false;
}

/* Takes the ":3" off the key of GPU 3, and returns 3; or -1. */
static int take_rank(slice *key)
{
    const char *colon = memrchr(key->data, ':', key->size);
    uint64_t rank = 0;
    if (!colon || !runs_on_each_gpu(*key) ||
        !text_number(slice_from(*key, (size_t)(colon - key->data) + 1), &rank) ||
        rank >= LOG_GPUS_MAX) {
        return -1;
    }
    key->size = (size_t)(colon - key->data);
    return (int)rank;
}

static bool is_return_code(slice name)
{
    return log_has(name, "/return_code");
}

/* A benchmark that failed has a return code other than 0. */
static void judge(log_run *r, json_t *line)
{
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (line, key, value) {
        slice name = slice_of(key);
        if (take_rank(&name) == r->number && is_return_code(name) &&
            json_number_value(value) != 0) {
            char cause[LOG_NAME_BYTES];
            snprintf(cause, sizeof cause, "SuperBench, %.150s is %g", key,
                     json_number_value(value));
            log_blame(r, RUN_FAILED, slice_of(cause));
        }
    }
}

static tw_status add_rank(tool_log *log, json_t *line, int rank, tw_error *error)
{
    log_run r = {rank};
    bool added = false;
    judge(&r, line);
    log_set(log, "scope", rank < 0 ? "host" : "gpu");
    TRY(log_add_run(log, &r, &added, error));
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (line, key, value) {
        slice name = slice_of(key);
        if (added && take_rank(&name) == rank && log_has(name, "/") && !is_return_code(name) &&
            json_is_number(value)) {
            TRY(runs_add_value(log->fleet, log_name_of(name).text, json_number_value(value),
                               error));
        }
    }
    return TW_OK;
}

static tw_status add_host(tool_log *log, json_t *line, tw_error *error)
{
    if (!member_text(line, "node")[0]) {
        return log_fail_unknown(log, slice_of("a line with no node"), error);
    }
    log->host = log_name_of(slice_of(member_text(line, "node")));
    bool ranks[1 + LOG_GPUS_MAX] = {true};
    const char *key = NULL;
    json_t *value = NULL;
    json_object_foreach (line, key, value) {
        slice name = slice_of(key);
        ranks[1 + take_rank(&name)] = true;
    }
    for (int rank = -1; rank < LOG_GPUS_MAX; rank++) {
        if (ranks[1 + rank]) {
            TRY(add_rank(log, line, rank, error));
        }
    }
    return TW_OK;
}

static tw_status read_log(tool_log *log, tw_error *error)
{
    for (json_t *line; (line = log_json(log));) {
        tw_status status = add_host(log, line, error);
        json_decref(line);
        TRY(status);
    }
    return TW_OK;
}

const tool superbench_tool = {"superbench", recognises, read_log};
