#include "measure/doctor/timing.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "transfer/stats.h"

#include <math.h>

#define KEPT_LATENCIES 256

typedef struct tally {
    buffer latencies_ms; /* doubles */
    uint64_t bytes;
    double busy_s;
    double wait_s; /* by which reads outlasted their steps */
    double cpu_s;
} tally;

static tw_status run_request(const timing *t, size_t index, tally *sum, tw_error *error)
{
    size_t count = 0;
    const object_range *ranges = t->plan ? plan_request(t->plan, index, &count) : NULL;
    int64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    int64_t start_ns = monotonic_ns();
    if (t->plan) {
        TRY(device_io_read(t->io, ranges, count, error));
    } else {
        TRY(device_io_write(t->io, t->file, t->start, t->size, error));
    }
    double seconds = (double)(monotonic_ns() - start_ns) / NS_PER_S;
    sum->cpu_s += (double)(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns) / NS_PER_S;
    sum->busy_s += seconds;
    sum->wait_s += fmax(seconds - t->step_s, 0);
    sum->bytes += t->size;
    for (size_t i = 0; i < count; i++) {
        sum->bytes += ranges[i].size;
    }
    buffer_append(&sum->latencies_ms, &(double){1000 * seconds}, sizeof(double));
    /* The pause is real, as disks with a burst allowance gain from it. */
    if (seconds < t->step_s) {
        sleep_ns((int64_t)((t->step_s - seconds) * NS_PER_S));
    }
    return sum->latencies_ms.failed ? fail_memory(error) : TW_OK;
}

static tw_status run_requests(const timing *t, tally *sum, tw_error *error)
{
    int64_t end_ns = monotonic_ns() + (int64_t)(t->seconds * NS_PER_S);
    size_t done = 0;
    size_t index = 0;
    do {
        index = t->plan ? done % t->requests : 0;
        TRY(task_check(t->task, error));
        TRY(run_request(t, index, sum, error));
        done++;
    } while (monotonic_ns() < end_ns && (!t->plan || t->loops || done < t->requests));
    if (!t->plan) {
        return device_io_verify_write(t->io, t->file, t->start, t->size, error);
    }
    size_t count = 0;
    const object_range *ranges = plan_request(t->plan, index, &count);
    return device_io_verify_read(t->io, ranges, count, error);
}

static void report(const timing *t, tally *sum, json_t *row)
{
    double *ms = BUFFER_ITEMS(sum->latencies_ms, double);
    size_t count = BUFFER_COUNT(sum->latencies_ms, double);
    json_t *kept = json_array();
    for (size_t i = 0; i < MIN(count, KEPT_LATENCIES); i++) {
        json_array_append_new(kept, json_real(ms[i]));
    }
    sort_numbers(ms, count);
    double gb = (double)sum->bytes / 1e9;
    json_object_update_new(
        row,
        json_pack("{sI sI sf sf sf sf sf sf so}", COUNT_FIELD("requests", count),
                  COUNT_FIELD("bytes", sum->bytes), "gb_per_s", gb / sum->busy_s, "ms_p50",
                  ms[divide_up(count * 50, 100) - 1], "ms_p95", ms[divide_up(count * 95, 100) - 1],
                  "ms_p99", ms[divide_up(count * 99, 100) - 1], "cpu_cores",
                  sum->cpu_s / sum->busy_s, "cpu_s_per_gb", sum->cpu_s / gb, "latencies_ms", kept));
    if (t->step_s > 0) {
        double total_s = t->step_s * (double)count + sum->wait_s;
        json_object_update_new(row, json_pack("{sf sf}", "gpu_wait_share", sum->wait_s / total_s,
                                              "steps_per_s", (double)count / total_s));
    }
}

tw_status timing_run(const timing *t, json_t *row, tw_error *error)
{
    tally sum = {0};
    engine_clear_stats(&t->io->transfer->engine);
    tw_status status = run_requests(t, &sum, error);
    if (status == TW_OK) {
        report(t, &sum, row);
    }
    if (status == TW_OK && !t->io->posix) {
        tw_transfer_stats stats = {.struct_size = sizeof stats};
        tw_transfer_get_stats(t->io->transfer, &stats);
        json_t *all = transfer_stats_as_json(&stats);
        json_object_set(row, "paths", json_object_get(all, "paths"));
        json_decref(all);
    }
    buffer_free(&sum.latencies_ms);
    return status;
}
