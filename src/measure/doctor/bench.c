/* Reads and writes the same data by every path. summary.c draws the conclusions. */
#include "base/clock.h"
#include "base/numbers.h"
#include "measure/doctor/patterns.h"
#include "measure/doctor/stages.h"
#include "transfer/stats.h"

#include <math.h>

#define KEPT_LATENCIES 256
#define PERCENTILE_REQUESTS_MIN 10
#define LINK_COPIES 8
#define WARMING_SECONDS 3 /* times those of a measurement */

typedef struct bench_path {
    const char *name;
    tw_path path;
    bool posix;
} bench_path;

static const bench_path gpu_paths[] = {
    {"posix", TW_PATH_STAGED, .posix = true},
    {"staged", TW_PATH_STAGED},
    {"mapped", TW_PATH_MAPPED},
    {"gds", TW_PATH_GDS},
    {"auto", TW_PATH_AUTO},
};
static const bench_path host_paths[] = {{"posix", TW_PATH_HOST, .posix = true},
                                        {"host", TW_PATH_HOST}};

typedef struct bench {
    diagnosis *x;
    device_name device;
    const char *address;
    scratch scratch;
    json_t *results; /* the record's */
    plan plans[COUNT_OF(pattern_names)];

    /* In hand. */
    const bench_path *current;
    device_io io;
} bench;

/* One measurement: requests one after another, for a while. */
typedef struct timing {
    double seconds;

    /* Either reads: the plan's first `requests`, once, or with `loops` until the time is up. */
    const plan *plan;
    size_t requests;
    bool loops;
    double step_s; /* if not 0, each read overlaps a training step of this length */

    /* Or writes of this part of the device's memory. */
    uint64_t start;
    uint64_t size;

    /* The totals. */
    buffer latencies_ms; /* doubles */
    uint64_t bytes;
    double busy_s;
    double wait_s; /* by which reads outlasted their steps */
    double cpu_s;
} timing;

static tw_status run_request(bench *b, timing *t, size_t index, tw_error *error)
{
    size_t count = 0;
    const object_range *ranges = t->plan ? plan_request(t->plan, index, &count) : NULL;
    int64_t cpu_ns = clock_ns(CLOCK_PROCESS_CPUTIME_ID);
    int64_t start_ns = monotonic_ns();
    if (t->plan) {
        TRY(device_io_read(&b->io, ranges, count, error));
    } else {
        TRY(device_io_write(&b->io, b->scratch.written, t->start, t->size, error));
    }
    double seconds = (double)(monotonic_ns() - start_ns) / NS_PER_S;
    t->cpu_s += (double)(clock_ns(CLOCK_PROCESS_CPUTIME_ID) - cpu_ns) / NS_PER_S;
    t->busy_s += seconds;
    t->wait_s += fmax(seconds - t->step_s, 0);
    t->bytes += t->size;
    for (size_t i = 0; i < count; i++) {
        t->bytes += ranges[i].size;
    }
    buffer_append(&t->latencies_ms, &(double){1000 * seconds}, sizeof(double));
    /* The pause is real, as disks with a burst allowance gain from it. */
    if (seconds < t->step_s) {
        sleep_ns((int64_t)((t->step_s - seconds) * NS_PER_S));
    }
    return t->latencies_ms.failed ? fail_memory(error) : TW_OK;
}

static tw_status run_requests(bench *b, timing *t, tw_error *error)
{
    int64_t end_ns = monotonic_ns() + (int64_t)(t->seconds * NS_PER_S);
    size_t done = 0;
    size_t index = 0;
    do {
        index = t->plan ? done % t->requests : 0;
        TRY(task_check(&b->x->task, error));
        TRY(run_request(b, t, index, error));
        done++;
    } while (monotonic_ns() < end_ns && (!t->plan || t->loops || done < t->requests));
    if (!t->plan) {
        return device_io_verify_write(&b->io, b->scratch.written, t->start, t->size, error);
    }
    size_t count = 0;
    const object_range *ranges = plan_request(t->plan, index, &count);
    return device_io_verify_read(&b->io, ranges, count, error);
}

/* By the nearest rank. Null unless some requests lie beyond it, as a handful show no percentile. */
static json_t *percentile_of(const double *sorted, size_t count, size_t percent)
{
    bool enough = count >= PERCENTILE_REQUESTS_MIN && count * (100 - percent) >= 100;
    return enough ? json_real(sorted[divide_up(count * percent, 100) - 1]) : json_null();
}

static void report(bench *b, timing *t, const char *work, pattern p)
{
    double *ms = BUFFER_ITEMS(t->latencies_ms, double);
    size_t count = BUFFER_COUNT(t->latencies_ms, double);
    json_t *kept = json_array();
    for (size_t i = 0; i < MIN(count, KEPT_LATENCIES); i++) {
        json_array_append_new(kept, json_real(ms[i]));
    }
    sort_numbers(ms, count);
    double gb = (double)t->bytes / 1e9;
    json_t *row =
        json_pack("{ss ss ss sI sI sf sf so so so sf sf}", "path", b->current->name, "work", work,
                  "pattern", pattern_names[p], COUNT_FIELD("requests", count),
                  COUNT_FIELD("bytes", t->bytes), "gb_per_s", gb / t->busy_s, "ms_mean",
                  1000 * t->busy_s / (double)count, "ms_p50", percentile_of(ms, count, 50),
                  "ms_p95", percentile_of(ms, count, 95), "ms_p99", percentile_of(ms, count, 99),
                  "cpu_cores", t->cpu_s / t->busy_s, "cpu_s_per_gb", t->cpu_s / gb);
    if (t->step_s > 0) {
        double total_s = t->step_s * (double)count + t->wait_s;
        json_object_set_new(row, "gpu_wait_share", json_real(t->wait_s / total_s));
        json_object_set_new(row, "steps_per_s", json_real((double)count / total_s));
    }
    if (!b->io.posix) {
        tw_transfer_stats stats = {.struct_size = sizeof stats};
        tw_transfer_get_stats(b->io.transfer, &stats);
        json_t *all = transfer_stats_as_json(&stats);
        json_object_set(row, "paths", json_object_get(all, "paths"));
        json_decref(all);
    }
    char name[96];
    const char *unit = t->step_s > 0 ? "steps_per_s" : "gb_per_s";
    snprintf(name, sizeof name, "%s_%s_%s_%s", b->current->name, work, pattern_names[p], unit);
    record_put(b->x->record, "metrics", name, json_incref(json_object_get(row, unit)));
    snprintf(name, sizeof name, "%s_%s_%s_ms", b->current->name, work, pattern_names[p]);
    record_put(b->x->record, "samples", name, kept);
    json_array_append_new(json_object_get(b->results, "rows"), row);
    diagnosis_publish(b->x);
}

/* Reports the figures once the last request's bytes are verified. */
static tw_status measure(bench *b, timing t, const char *work, pattern p, tw_error *error)
{
    engine_clear_stats(&b->io.transfer->engine);
    tw_status status = run_requests(b, &t, error);
    if (status == TW_OK) {
        report(b, &t, work, p);
    }
    buffer_free(&t.latencies_ms);
    return status;
}

static void evict(bench *b, const plan *p)
{
    if (!device_io_evict(&b->io, BUFFER_ITEMS(p->ranges, object_range),
                         BUFFER_COUNT(p->ranges, object_range))) {
        record_note(b->x->record, "cache_kept",
                    "The data still seems to be in memory after its eviction, so the cold figures "
                    "may be warm ones.");
    }
}

/* Brings as many requests into the page cache as there is time for. */
static tw_status warm(bench *b, const plan *p, size_t *requests, tw_error *error)
{
    int64_t end_ns =
        monotonic_ns() + (int64_t)(WARMING_SECONDS * b->x->options->seconds * NS_PER_S);
    tw_status status = TW_OK;
    b->io.posix = true;
    *requests = 0;
    do {
        size_t count = 0;
        const object_range *ranges = plan_request(p, (*requests)++, &count);
        status = device_io_read(&b->io, ranges, count, error);
    } while (status == TW_OK && *requests < plan_requests(p) && monotonic_ns() < end_ns &&
             !b->x->task.cancelled);
    b->io.posix = b->current->posix;
    return status;
}

static tw_status measure_reads(bench *b, pattern kind, tw_error *error)
{
    const doctor_options *options = b->x->options;
    const plan *p = &b->plans[kind];
    timing t = {.seconds = options->seconds, .plan = p, .requests = plan_requests(p)};
    evict(b, p);
    TRY(measure(b, t, "read", kind, error));
    if (kind == PATTERN_PRESET) {
        return TW_OK;
    }
    if (kind >= PATTERN_UNALIGNED) {
        timing training = t;
        training.step_s = options->step_s;
        evict(b, p);
        TRY(measure(b, training, "training", kind, error));
    }
    const path_ops *forced = b->io.transfer->engine.forced;
    if (forced && forced->registers_files) {
        return TW_OK; /* it goes around the page cache */
    }
    TRY(warm(b, p, &t.requests, error));
    t.loops = true;
    t.seconds /= 4;
    return measure(b, t, "warm_read", kind, error);
}

static tw_status measure_writes(bench *b, tw_error *error)
{
    uint64_t large = MIN(b->x->options->bytes, REQUEST_MAX_BYTES);
    const timing shapes[] = {
        [PATTERN_LARGE] = {.size = large},
        [PATTERN_SMALL] = {.size = DIRECT_ALIGN},
        [PATTERN_UNALIGNED] = {.start = 1, .size = 1000003},
    };
    for (pattern kind = PATTERN_LARGE; kind <= PATTERN_UNALIGNED; kind++) {
        timing t = shapes[kind];
        t.seconds = b->x->options->seconds / 2;
        TRY(measure(b, t, "write", kind, error));
    }
    return TW_OK;
}

static tw_status measure_link(bench *b, tw_error *error)
{
    device_io *m = &b->io;
    int64_t start_ns = monotonic_ns();
    for (int i = 0; i < LINK_COPIES; i++) {
        TRY(gpu_copy_to_device(m->memory.address, m->host.host, REQUEST_MAX_BYTES, m->stream,
                               error));
    }
    TRY(gpu_stream_sync(m->stream, error));
    json_object_set_new(
        b->results, "link_gb_per_s",
        json_real((double)(LINK_COPIES * REQUEST_MAX_BYTES) / (double)(monotonic_ns() - start_ns)));
    return TW_OK;
}

/* One request, untimed, lets the path pin its memory, and `auto` find out about cuFile. */
static tw_status start_path(bench *b, pattern first, pattern last, tw_error *error)
{
    const doctor_options *options = b->x->options;
    b->io = (device_io){{sizeof b->io.options, options->store, b->device.text, b->current->path},
                        b->current->posix,
                        .tries_all = true};
    TRY(device_io_open(&b->io, b->address, (interrupter){task_is_cancelled, &b->x->task}, error));
    for (pattern kind = first; kind <= last && b->plans[kind].ends.size == 0; kind++) {
        TRY(plan_make(&b->plans[kind], kind, b->io.objects->dataset, options, error));
    }
    size_t count = 0;
    const object_range *ranges = plan_request(&b->plans[first], 0, &count);
    device_io_evict(&b->io, ranges, count);
    TRY(device_io_read(&b->io, ranges, count, error));
    tw_transfer_stats stats = {.struct_size = sizeof stats};
    tw_transfer_get_stats(b->io.transfer, &stats);
    if (!b->io.transfer->engine.forced) {
        json_object_set_new(b->results, "fallback_reason", record_text(stats.fallback_reason));
    }
    return b->current->posix && b->io.stream ? measure_link(b, error) : TW_OK;
}

static tw_status measure_path(bench *b, tw_error *error)
{
    bool own_data = b->x->options->dataset;
    pattern first = own_data ? PATTERN_DATASET : PATTERN_LARGE;
    pattern last = own_data                ? PATTERN_DATASET
                   : b->x->options->preset ? PATTERN_PRESET
                                           : PATTERN_UNALIGNED;
    TRY(start_path(b, first, last, error));
    /* First, while the device holds the large request's random bytes. */
    const path_ops *forced = b->io.transfer->engine.forced;
    if (!own_data && (!forced || forced->writes)) {
        TRY(measure_writes(b, error));
    }
    for (pattern kind = first; kind <= last; kind++) {
        TRY(measure_reads(b, kind, error));
    }
    return TW_OK;
}

static tw_status measure_paths(bench *b, const bench_path *paths, size_t count, tw_error *error)
{
    for (b->current = paths; b->current < paths + count; b->current++) {
        tw_error cause;
        error_set(&cause, TW_OK, "measuring `%s`", b->current->name);
        task_note(&b->x->task, &cause);
        tw_status status = measure_path(b, &cause);
        device_io_close(&b->io);
        if (status == TW_UNSUPPORTED) {
            json_object_set_new(json_object_get(b->results, "refused"), b->current->name,
                                record_text(cause.message));
        } else if (status != TW_OK) {
            error_prefix(&cause, "`%s`", b->current->name);
            return error_copy(error, &cause);
        }
    }
    return TW_OK;
}

tw_status doctor_bench(diagnosis *x, tw_error *error)
{
    const doctor_options *options = x->options;
    bench b = {x, device_name_of(x->gpus.count ? x->gpus.items : NULL), options->address};
    const gpu *g = NULL;
    TRY(gpu_open(b.device.text, &g, error));
    json_object_set_new(x->record, "settings",
                        json_pack("{ss sI so sf}", "device", g ? "cuda" : "cpu", "bytes",
                                  (json_int_t)options->bytes, "dataset",
                                  record_text(options->dataset ? options->address : NULL),
                                  "step_seconds", options->step_s));
    b.results = json_pack("{ss s[] s{}}", "device", b.device.text, "rows", "refused");
    record_put(x->record, "details", "bench", b.results);
    tw_status status = TW_OK;
    if (!options->dataset) {
        status = scratch_make(&b.scratch, x->folder, options->bytes, &x->task, error);
        b.address = b.scratch.data;
    }
    if (status == TW_OK) {
        gpu_enter(g);
        status = g ? measure_paths(&b, gpu_paths, COUNT_OF(gpu_paths), error)
                   : measure_paths(&b, host_paths, COUNT_OF(host_paths), error);
        gpu_leave(g);
    }
    if (status == TW_OK) {
        doctor_summarise(b.results, x->direct, options->preset);
    }
    scratch_remove(&b.scratch);
    for (size_t i = 0; i < COUNT_OF(b.plans); i++) {
        plan_free(&b.plans[i]);
    }
    return status;
}
