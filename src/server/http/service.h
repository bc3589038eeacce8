/* What all of the server's threads share. */
#pragma once

#include "base/task.h"
#include "server/http/counters.h"
#include "server/http/operation.h"
#include "server/options.h"
#include "store/read/files.h"
#include "store/write/changes.h"
#include "store/write/spool.h"

typedef struct service service;

typedef struct request_list {
    request *first;
    request *last;
} request_list;

/* Some threads, and the requests that wait for them. See steps.h. */
typedef struct pool {
    service *service;
    buffer threads;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    request_list queue;
    bool closing;
} pool;

struct service {
    /* Set at open. */
    server_options options;
    tw_store *store;
    const operation *operations;
    size_t operation_count;
    loop_counters *counters;   /* one for each loop */
    struct rdma_threads *rdma; /* private to rdma/workers.c; NULL without RDMA */

    /* Each has its own lock. */
    segment_files files;
    spool spool;
    pool readers;
    pool writers;
    pool committer;
    pool syncer; /* one thread, for a shared store */

    transaction transaction; /* the committer's */
    task compaction;         /* the janitor's; cancelling it ends the scrubber too */

    /* Any thread's. */
    totals totals;
    _Atomic uint64_t buffered_bytes; /* of bodies, in all requests */
    _Atomic uint64_t dead_bytes;     /* since the last compaction */
    atomic_bool seal_wanted;         /* of the committer, by the janitor */
    atomic_bool lifecycle_changed;   /* for the janitor */
    atomic_bool stopping;            /* no connection is kept for another request */
    atomic_bool aborting;            /* requests in flight are cut off */
};

static inline uint64_t service_connections(const service *s)
{
    uint64_t count = 0;
    for (unsigned i = 0; i < s->options.threads; i++) {
        count += s->counters[i].connections;
    }
    return count;
}
