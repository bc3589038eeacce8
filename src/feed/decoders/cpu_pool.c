#include "feed/decoders/cpu_pool.h"

#include "base/clock.h"
#include "base/threads.h"

#include <stdlib.h>

/* Workers that fetch their own bytes from far away spend most of their time waiting. */
#define REMOTE_WORKERS_PER_CORE 4

enum {
    RESULT,
    EXTRA,
    ARRAYS
};

typedef struct pool_job {
    cpu_pool *pool;
    const decoder *decoder;
    decode_job *job;
    pthread_t thread;
    unsigned workers;
    uint64_t sample_bytes[ARRAYS];
    uint8_t *written[ARRAYS]; /* by the workers */
    bool is_staged[ARRAYS];   /* that is host memory, and the batch is on a GPU */
} pool_job;

tw_status cpu_pool_open(cpu_pool *pool, const decoder *d, sample_fn *decode, tw_error *error)
{
    *pool =
        (cpu_pool){decode, .mutex = PTHREAD_MUTEX_INITIALIZER, .freed = PTHREAD_COND_INITIALIZER};
    return d->gpu ? gpu_stream_open(&pool->stream, error) : TW_OK;
}

void cpu_pool_close(cpu_pool *pool)
{
    gpu_stream_close(pool->stream);
}

void cpu_pool_add_stats(const cpu_pool *pool, tw_loader_stats *stats)
{
    stats->cpu_seconds += (double)pool->helpers_cpu_ns / NS_PER_S;
}

static unsigned take_worker(cpu_pool *pool, unsigned workers)
{
    pthread_mutex_lock(&pool->mutex);
    unsigned worker = 0;
    while (pool->is_taken[worker]) {
        if (++worker == workers) {
            pthread_cond_wait(&pool->freed, &pool->mutex);
            worker = 0;
        }
    }
    pool->is_taken[worker] = true;
    pthread_mutex_unlock(&pool->mutex);
    return worker;
}

static tw_status decode_sample(void *context, unsigned thread, size_t i, tw_error *error)
{
    const pool_job *p = context;
    cpu_pool *pool = p->pool;
    if (p->job->damage[i]) {
        return TW_OK;
    }
    unsigned worker = take_worker(pool, p->workers);
    int64_t start_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
    gpu_enter(p->decoder->gpu);
    tw_status status = pool->decode(p->decoder, p->job, (uint32_t)i, worker,
                                    p->written[RESULT] + i * p->sample_bytes[RESULT],
                                    p->written[EXTRA] + i * p->sample_bytes[EXTRA], error);
    gpu_leave(p->decoder->gpu);
    if (!pthread_equal(pthread_self(), p->thread)) {
        pool->helpers_cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - start_ns;
    }
    pthread_mutex_lock(&pool->mutex);
    pool->is_taken[worker] = false;
    pthread_cond_signal(&pool->freed);
    pthread_mutex_unlock(&pool->mutex);
    return decode_note_damage(p->job, (uint32_t)i, status, error);
}

/* Moves the results of sound samples together, and into the batch. */
static tw_status deliver(const pool_job *p, size_t array, uint8_t *target, tw_error *error)
{
    const decode_job *job = p->job;
    uint64_t size = p->sample_bytes[array];
    bool is_on_gpu = p->decoder->gpu && !p->is_staged[array];
    TRY(decode_close_gaps(job, p->written[array], size, is_on_gpu ? p->pool->stream : NULL, error));
    size_t kept = 0;
    for (uint32_t i = 0; i < job->from->view.count; i++) {
        kept += !job->damage[i];
    }
    if (!p->is_staged[array] || kept * size == 0) {
        return TW_OK;
    }
    return batch_copy_in(job->to, p->written[array], target, kept * size, p->pool->stream, error);
}

static tw_status decode_batch(pool_job *p, uint8_t *const *targets, tw_error *error)
{
    if (!p->written[RESULT] || !p->written[EXTRA]) {
        return fail_memory(error);
    }
    TRY(parallel_for(p->job->from->view.count, MIN(p->workers, THREADS_MAX), decode_sample, p,
                     error));
    TRY(deliver(p, RESULT, targets[RESULT], error));
    return deliver(p, EXTRA, targets[EXTRA], error);
}

unsigned cpu_pool_workers(const cpu_pool *pool, const decoder *d)
{
    bool waits = samples_defer(d->samples, d->column) && d->samples->dataset->ops->is_remote;
    unsigned workers = MAX(thread_cores(), pool->workers_min);
    return (unsigned)clamp(workers * (waits ? REMOTE_WORKERS_PER_CORE : 1UL), 1, CPU_WORKERS_MAX);
}

tw_status cpu_pool_decode(cpu_pool *pool, const decoder *d, decode_job *job, tw_error *error)
{
    bool has_extra = schema_count(&d->extras) > 0;
    uint64_t extra_bytes = has_extra ? array_bytes(&schema_field(&d->extras, 0)->type) : 0;
    pool_job p = {pool,
                  d,
                  job,
                  pthread_self(),
                  cpu_pool_workers(pool, d),
                  {d->output_bytes, extra_bytes},
                  .is_staged = {d->gpu && !pool->writes_to_gpu, d->gpu}};
    uint8_t *const targets[ARRAYS] = {decode_output(job),
                                      has_extra ? decode_extra(job, 0) : decode_output(job)};
    for (size_t k = 0; k < ARRAYS; k++) {
        size_t size = job->from->view.count * p.sample_bytes[k];
        p.written[k] = p.is_staged[k] ? malloc(size + 1) : targets[k];
    }
    tw_status status =
        decoder_finish(d, job, decode_batch(&p, targets, error), pool->stream, error);
    for (size_t k = 0; k < ARRAYS; k++) {
        free(p.is_staged[k] ? p.written[k] : NULL);
    }
    return status;
}
