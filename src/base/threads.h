#pragma once

#include "base/error.h"

#include <pthread.h>
#include <stdatomic.h>

#define THREADS_MAX 16

/* The cores that this process may run on. */
unsigned thread_cores(void);

/* Starts a thread that takes no signals, so that they reach the program's own. */
tw_status thread_start(pthread_t *thread, void *(*run)(void *), void *argument, tw_error *error);

typedef tw_status parallel_fn(void *context, unsigned worker, size_t item, tw_error *error);

/* Runs `work` on items 0 to count - 1, on the calling thread and up to workers - 1 others. The
 * first failure stops the items that have not begun, and is returned. */
tw_status parallel_for(size_t count, unsigned workers, parallel_fn *work, void *context,
                       tw_error *error);

/* Threads that stay for a while after a job, for the next. Starts as zeros, and must not move. It
 * serves one job at a time. The child of a fork must leave it alone. */
typedef struct worker_pool {
    pthread_mutex_t mutex;
    pthread_cond_t has_work;
    pthread_cond_t has_ended;
    struct parallel_job *job;
    size_t wanted; /* more threads may join the job */
    size_t busy;
    size_t alive;
    bool is_closing;
} worker_pool;

/* As parallel_for. */
tw_status worker_pool_run(worker_pool *p, size_t count, unsigned workers, parallel_fn *work,
                          void *context, tw_error *error);
void worker_pool_close(worker_pool *p);
