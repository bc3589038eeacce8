/* Runs the tests on a thread of their own, which can be left behind if the GPU hangs. */
#include "measure/mark/mark.h"

#include "base/clock.h"
#include "base/threads.h"
#include "gpu/numa.h"
#include "measure/deadline.h"
#include "measure/gpus.h"
#include "measure/mark/report.h"

#include <math.h>
#include <stdlib.h>

/* A cold GPU boosts until its power limit bites, which takes a few seconds. */
#define WARM_UPS_MIN 3
#define WARM_UPS_MAX 10
#define SETTLED_WITHIN 0.01

#define COPY_SHARE 0.25 /* of a product's seconds: copies are steadier */
#define READINGS_PER_SAMPLE 4
#define OPERATIONS_MAX 1e6

typedef struct mark_job {
    gpu_identity identity;
    atomic_bool stop;

    /* The worker's. */
    mark_bench bench;
    void *started; /* events, around the sample in hand */
    void *ended;

    pthread_mutex_t mutex; /* the worker holds it to write */
    mark_results results;
} mark_job;

static void publish(mark_job *m, void *to, const void *from, size_t size)
{
    pthread_mutex_lock(&m->mutex);
    memcpy(to, from, size);
    pthread_mutex_unlock(&m->mutex);
}

static void append(mark_job *m, buffer *list, const void *item, size_t size)
{
    pthread_mutex_lock(&m->mutex);
    buffer_append(list, item, size);
    pthread_mutex_unlock(&m->mutex);
}

/* One test's timing. `pace` is one operation's work and latest time. */
typedef struct timing {
    const mark_test *test;
    mark_sample pace;
    buffer *readings; /* or NULL */
} timing;

/* Times about `seconds` of operations, by the GPU's own clock. */
static tw_status take_sample(mark_job *m, timing *t, double seconds, mark_sample *sample,
                             tw_error *error)
{
    double count = fmin(fmax(round(seconds / t->pace.seconds), 1), OPERATIONS_MAX);
    int64_t start_ns = monotonic_ns();
    TRY(gpu_event_record_time(&m->started, m->bench.stream, error));
    for (unsigned i = 0; i < (unsigned)count; i++) {
        if (m->stop) {
            return fail_cancelled(error);
        }
        TRY(t->test->queue(&m->bench, error));
    }
    TRY(gpu_event_record_time(&m->ended, m->bench.stream, error));
    /* No reading comes near the end, where it would give the GPU a rest. */
    bool done = false;
    for (unsigned taken = 0; !done; gpu_pause(start_ns)) {
        double due_s = seconds * taken / READINGS_PER_SAMPLE;
        if (t->readings && taken < READINGS_PER_SAMPLE &&
            (double)(monotonic_ns() - start_ns) >= due_s * NS_PER_S) {
            gpu_reading reading = monitor_read(&m->identity, false);
            append(m, t->readings, &reading, sizeof reading);
            taken++;
        }
        TRY(gpu_event_poll(m->ended, &done, error));
    }
    TRY(gpu_event_seconds(m->started, m->ended, &sample->seconds, error));
    if (!(sample->seconds > 0 && isfinite(sample->seconds))) {
        return fail(error, TW_CORRUPT, "the GPU's timer gives %g s", sample->seconds);
    }
    sample->work = count * t->pace.work;
    t->pace.seconds = sample->seconds / count;
    return TW_OK;
}

static tw_status warm_up(mark_job *m, timing *t, double seconds, mark_result *result,
                         tw_error *error)
{
    mark_sample sample = {0};
    /* The first operation loads its kernel, and the second sets the pace. */
    TRY(take_sample(m, t, 0, &sample, error));
    TRY(take_sample(m, t, 0, &sample, error));
    bool settled = t->test->endures;
    for (unsigned i = 1; i <= WARM_UPS_MAX && !settled; i++) {
        double before_s = t->pace.seconds;
        TRY(take_sample(m, t, seconds, &sample, error));
        append(m, &result->warm_up, &sample, sizeof sample);
        settled = i >= WARM_UPS_MIN && fabs(t->pace.seconds / before_s - 1) <= SETTLED_WITHIN;
    }
    publish(m, &result->settled, &settled, sizeof settled);
    return TW_OK;
}

static tw_status run_test(mark_job *m, const mark_test *test, mark_result *result, tw_error *error)
{
    const mark_options *options = &m->bench.options;
    double seconds = options->seconds * (test->multiplies ? 1 : COPY_SHARE);
    unsigned repeats = options->repeats;
    if (test->endures) {
        repeats = (unsigned)fmin(ceil(options->burn_s / options->seconds), MARK_REPEATS_MAX);
        seconds = options->burn_s / repeats;
    }
    timing t = {test, .pace.seconds = 1};
    TRY(test->prepare(test, &m->bench, &t.pace.work, error));
    TRY(warm_up(m, &t, seconds, result, error));
    t.readings = &result->readings;
    for (unsigned i = 0; i < repeats; i++) {
        mark_sample sample = {0};
        TRY(take_sample(m, &t, seconds, &sample, error));
        append(m, &result->samples, &sample, sizeof sample);
    }
    tw_status status = test->check(test, &m->bench, error);
    publish(m, &result->passes, &m->bench.passes, sizeof result->passes);
    publish(m, &result->compared_bytes, &m->bench.compared_bytes, sizeof result->compared_bytes);
    publish(m, &result->mismatches, &m->bench.mismatches, sizeof result->mismatches);
    TRY(status);
    publish(m, &result->worst_error, &m->bench.worst_error, sizeof result->worst_error);
    publish(m, &result->verified, &(bool){true}, sizeof(bool));
    return TW_OK;
}

static tw_status run_tests(mark_job *m, const gpu *g, tw_error *error)
{
    mark_bench *b = &m->bench;
    uint64_t matrix_bytes = sizeof(uint16_t) * b->options.side * b->options.side;
    b->gpu = g;
    TRY(gpu_stream_open(&b->stream, error));
    TRY(shared_allocate(g, MAX(matrix_bytes, b->options.copy_bytes), &b->host, error));
    for (size_t i = 0; i < MARK_TEST_COUNT && !m->stop; i++) {
        mark_result *result = &m->results.tests[i];
        tw_error cause;
        if (mark_test_runs(&mark_tests[i], &b->options) &&
            run_test(m, &mark_tests[i], result, &cause) != TW_OK) {
            publish(m, &result->error, &cause, sizeof cause);
        }
        publish(m, &m->results.blas_version, &b->blas_version, sizeof b->blas_version);
        gpu_stream_wait(b->stream, NULL);
        mark_bench_clear(b);
    }
    return TW_OK;
}

static void read_gpu(mark_job *m, gpu_reading *reading)
{
    gpu_reading now = monitor_read(&m->identity, true);
    publish(m, reading, &now, sizeof now);
}

static void *measure(void *context)
{
    mark_job *m = context;
    numa_node node = numa_node_of(PCI_DEVICES, m->identity.pci_bus);
    publish(m, &m->results.numa_node, &(int){numa_move_to(&node, 1)}, sizeof(int));
    read_gpu(m, &m->results.before);
    const gpu *g = NULL;
    tw_error error;
    tw_status status = gpu_open(device_name_of(&m->identity).text, &g, &error);
    if (status == TW_OK) {
        gpu_enter(g);
        status = run_tests(m, g, &error);
        gpu_event_close(m->started);
        gpu_event_close(m->ended);
        shared_free(g, &m->bench.host);
        gpu_stream_close(m->bench.stream);
        gpu_leave(g);
    }
    if (status != TW_OK) {
        publish(m, &m->results.error, &error, sizeof error);
    }
    read_gpu(m, &m->results.after);
    return NULL;
}

json_t *mark_gpu(const gpu_identity *identity, const mark_options *options,
                 const record_origin *origin, const task *t)
{
    json_t *record = record_new("mark", origin);
    mark_job *m = calloc(1, sizeof *m);
    if (!record || !m) {
        json_decref(record);
        free(m);
        return NULL;
    }
    m->identity = *identity;
    m->bench.options = *options;
    m->results.numa_node = -1;
    m->results.before = m->results.after = monitor_read(&(gpu_identity){0}, false);
    pthread_mutex_init(&m->mutex, NULL);
    gpus_add(record, identity);
    json_object_set_new(record, "settings",
                        json_pack("{si sI si sf}", "size", (int)options->side, "copy_bytes",
                                  (json_int_t)options->copy_bytes, "repeats", (int)options->repeats,
                                  "seconds", options->seconds));
    bool stuck = false;
    deadline_outcome outcome = deadline_run(measure, m, options->timeout_s, t, &m->stop, &stuck);
    pthread_mutex_lock(&m->mutex);
    mark_report(record, options, &m->results);
    pthread_mutex_unlock(&m->mutex);
    deadline_note(record, outcome, options->timeout_s, stuck ? "the GPU" : NULL);
    if (!stuck) {
        for (mark_result *r = m->results.tests; r < m->results.tests + MARK_TEST_COUNT; r++) {
            buffer_free(&r->warm_up);
            buffer_free(&r->samples);
            buffer_free(&r->readings);
        }
        free(m);
    }
    return record; // NOLINT(clang-analyzer-unix.Malloc): a thread that is stuck keeps `m`
}
