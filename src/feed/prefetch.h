/* A loader's threads, one for each lane of its engine, and the queue that they fill.
 *
 * Threads take jobs in the order of the epoch and finish them in any order; the queue hands the
 * batches out in order again. With block shuffle two shuffle buffers take turns: while batches are
 * gathered from one, the other loads.
 *
 * The size of a job and the depth of the queue go by the mean batch. Real sizes count when a batch
 * is admitted: one that does not fit `bytes_max` waits until earlier ones are delivered, and its
 * job is finished in parts. The batch that is due next is always admitted, so nothing can hang. */
#pragma once

#include "base/threads.h"
#include "feed/fill.h"

typedef struct buffer_slot {
    shuffle_buffer buffer;
    bool taken; /* by shuffle buffer `number`, until all its batches are filled */
    bool planned;
    uint64_t number;
    size_t loads_taken;
    size_t loads_done;
    uint64_t batches_done;
} buffer_slot;

typedef struct queue_entry {
    tw_batch *batch;         /* once it is ready */
    uint64_t admitted_bytes; /* its filler writes this without the mutex */
} queue_entry;

typedef struct prefetcher {
    /* Set at open. */
    feed *feed;
    size_t job_batches; /* filled by one transfer, so that small batches share its cost */
    size_t depth;       /* the most batches that are ready or being filled */
    uint64_t bytes_max; /* of those, but for the one that is due next */
    pthread_t threads[THREADS_MAX];
    unsigned thread_count;
    LIST_ENTRY(prefetcher) live_link;

    _Atomic int64_t cpu_ns;
    _Atomic uint64_t admitted_bytes; /* and not yet delivered */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t work;     /* for the threads */
    pthread_cond_t progress; /* for the consumer */
    pthread_cond_t room;     /* for threads whose batch is not admitted */
    unsigned lanes_claimed;
    unsigned busy;
    bool closing;
    uint64_t jobs_filled; /* in this epoch */
    queue_entry *queue;   /* batch n is at n % depth */
    uint64_t next_to_fill;
    uint64_t next_to_deliver;
    uint64_t failed_batch; /* the first that a failure keeps from coming, or UINT64_MAX */
    tw_error failure;
    uint64_t next_buffer;
    buffer_slot buffers[2];
} prefetcher;

/* Zeros may be closed too. */
tw_status prefetch_open(prefetcher *p, feed *f, size_t job_batches, size_t depth,
                        uint64_t bytes_max, tw_error *error);
void prefetch_close(prefetcher *p);

/* The order may change only between these two. */
void prefetch_stop(prefetcher *p);
void prefetch_start(prefetcher *p);

/* As tw_loader_next. Adds to `*waited_ns` if it has to wait. */
tw_status prefetch_next(prefetcher *p, int timeout_ms, tw_batch **batch, int64_t *waited_ns,
                        tw_error *error);
