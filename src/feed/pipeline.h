/* Threads that make a sequence of things ahead of their consumer.
 *
 * Each thing is *planned*, by one thread at a time and in order, and then *worked* on, by many
 * threads at once. The consumer gets them in order again. A thing lives in one of `depth` slots,
 * which its owner keeps. A failure reaches the consumer after all the things before it. */
#pragma once

#include "base/threads.h"
#include "gpu/gpu.h"

#include <sys/queue.h>

#define PIPELINE_ENDED SIZE_MAX

typedef struct pipeline_ops {
    /* Sets `*ended` in place of planning a thing. */
    tw_status (*plan)(void *context, size_t slot, bool *ended, tw_error *error);
    tw_status (*work)(void *context, unsigned worker, size_t slot, tw_error *error);

    /* Empties a slot, whatever it holds. */
    void (*clear)(void *context, size_t slot);
} pipeline_ops;

/* Start it with the first five fields. Zeros may be closed too. */
typedef struct pipeline {
    const pipeline_ops *ops;
    void *context;
    size_t depth;
    atomic_bool *cancelled; /* makes the threads give up; several pipelines may share it */
    const gpu *gpu;         /* which the threads enter, or NULL */

    pthread_t threads[THREADS_MAX];
    unsigned thread_count;
    LIST_ENTRY(pipeline) live_link;
    _Atomic int64_t cpu_ns;

    /* Under `mutex`. Thing n is in the slot n % depth. */
    pthread_mutex_t mutex;
    pthread_cond_t work;
    pthread_cond_t progress;
    unsigned workers_claimed;
    unsigned busy;
    bool is_running;
    bool is_planning;
    bool is_closing;
    bool *ready;
    uint64_t next_to_plan;
    uint64_t next_to_deliver;
    uint64_t end; /* the first thing that will not come, or UINT64_MAX */
    tw_error failure;
} pipeline;

tw_status pipeline_open(pipeline *p, unsigned threads, tw_error *error);
void pipeline_close(pipeline *p);

/* Clear `cancelled` before a start. A stop sets it, waits for the threads, and clears the slots. */
void pipeline_start(pipeline *p);
void pipeline_stop(pipeline *p);

/* Gives the slot of the next thing, or PIPELINE_ENDED, again and again until pipeline_advance. The
 * timeout is as for tw_loader_next. Adds to `*waited_ns` if it has to wait. */
tw_status pipeline_peek(pipeline *p, int timeout_ms, size_t *slot, int64_t *waited_ns,
                        tw_error *error);

/* The same for a consumer that has an interrupter, which ends its wait. */
tw_status pipeline_wait(pipeline *p, size_t *slot, tw_error *error);

/* Clears that slot, and lets the threads use it. */
void pipeline_advance(pipeline *p);
