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
