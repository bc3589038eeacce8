/* For decoders that make each sample by itself on the CPU, with one extra result or none.
 *
 * The samples of all batches share a few *workers*, each with state that the decoder keeps between
 * samples. So the number of samples that are being decoded, and their memory, are bounded. */
#pragma once

#include "feed/decoders/decoder.h"

#include <pthread.h>

#define CPU_WORKERS_MAX 64

/* Writes the job's sample `i` and its extra result to host memory. TW_CORRUPT is damage. The
 * thread has entered the GPU, if there is one. */
typedef tw_status sample_fn(const decoder *d, const decode_job *job, uint32_t i, unsigned worker,
                            void *result, void *extra, tw_error *error);

typedef struct cpu_pool {
    sample_fn *decode;
    void *stream;

    /* The decoder may set these after opening. */
    bool writes_to_gpu; /* the sample, but not its extra result; it also waits for that */
    unsigned workers_min;

    _Atomic int64_t helpers_cpu_ns; /* of the threads that are not the loader's */

    pthread_mutex_t mutex;
    pthread_cond_t freed;
    bool is_taken[CPU_WORKERS_MAX]; /* under the mutex */
} cpu_pool;

/* Zeros may be closed too. */
tw_status cpu_pool_open(cpu_pool *pool, const decoder *d, sample_fn *decode, tw_error *error);
void cpu_pool_close(cpu_pool *pool);

/* How many samples it decodes at once. The loader's samples must have been listed. */
unsigned cpu_pool_workers(const cpu_pool *pool, const decoder *d);

/* All of a decoder's `decode`. */
tw_status cpu_pool_decode(cpu_pool *pool, const decoder *d, decode_job *job, tw_error *error);

void cpu_pool_add_stats(const cpu_pool *pool, tw_loader_stats *stats);
