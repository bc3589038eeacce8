/* What the server's threads share, and what each of them has.
 *
 * The main thread accepts connections and deals them to the loops, one for each core. A loop does
 * all that needs no wait. The rest goes to the readers (cold bytes, listings), the writers (large
 * bodies, copies), the committer or the movers (RDMA), and comes back. The janitor looks after the
 * store. */
#pragma once

#include "base/task.h"
#include "server/admin/access_log.h"
#include "server/admin/metrics.h"
#include "server/auth/keys.h"
#include "server/server.h"
#include "store/read/files.h"
#include "store/read/reader.h"
#include "store/read/view.h"
#include "store/write/spool.h"
#include "store/write/transaction.h"

typedef struct request request;
typedef struct movers movers;

typedef struct request_list {
    request *first;
    request *last;
} request_list;

/* What a thread lends to the step that it runs. */
typedef struct runner {
    reader reader;
    view *view;               /* only a loop's */
    transaction *transaction; /* only the committer's */
    catalog *catalog;         /* once the step has asked for it */
} runner;

/* Requests that wait for some threads. */
typedef struct pool {
    server *server;
    buffer threads;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    request_list queue;
    bool closing;
} pool;

typedef struct loop {
    server *server;
    pthread_t thread;
    bool started;
    int wake_fd;
    int hangups_fd; /* an epoll set of its connections */
    atomic_uint connections;
    metrics metrics;

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    request_list returned;
    buffer arrivals;

    /* Its own thread's. */
    struct MHD_Daemon *daemon;
    view view;
    runner runner;
    keyring *keys;
    bool keys_checked;                         /* in this turn */
    unsigned finished;                         /* requests whose work it did itself, in this turn */
    request_list to_commit;                    /* at the end of this turn */
    unsigned active;                           /* requests */
    unsigned away;                             /* those that another thread has */
    char signed_at[sizeof "20260101T000000Z"]; /* the latest request's time, as text and number */
    int64_t signed_at_s;
    uint64_t next_id;
    int64_t hangups_at_ns;
} loop;

struct server {
    /* Set at open. */
    server_options options;
    tw_store *store;
    int listen_fd;
    char host[64];
    char url[128];
    buffer tls_cert;
    buffer tls_key;
    loop *loops;
    movers *movers; /* NULL without RDMA */

    segment_files files;
    spool spool;
    pool readers;
    pool writers;
    pool committer;
    pool syncer;             /* one thread, for a shared store */
    transaction transaction; /* the committer's */
    access_log log;
    totals totals;

    pthread_t janitor;
    bool janitor_started;
    task compaction; /* cancelled to end the janitor */

    _Atomic uint64_t buffered_bytes; /* of bodies, in all requests */
    _Atomic uint64_t dead_bytes;     /* since the last compaction */
    atomic_bool seal_wanted;         /* of the committer, by the janitor */
    atomic_bool stopping;            /* no connection is kept for another request */
    atomic_bool aborting;            /* requests in flight are cut off */
};

unsigned server_connections(const server *s);
