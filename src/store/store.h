/* An open store: its folder, the catalog connections that its threads share, and group commit. */
#pragma once

#include "store/backend.h"

#include <limits.h>
#include <pthread.h>

#define STORE_IDLE_CATALOGS 16

struct tw_store {
    /* Set at open. */
    const store_backend *backend;
    void *state;      /* the back end's own */
    const char *name; /* for messages: the folder, or the address */
    char folder[PATH_MAX];
    int folder_fd;
    int locks_fd;
    bool writable;
    unsigned fork_generation;
    uint32_t segment_bytes; /* the size past which a writer starts a new one; the largest extent */
    bool saves;             /* it writes a few large objects: see shared/ids.h */
    bool only_uploads;      /* another node will commit what it writes, so it reads no catalog */
    bool is_moving;         /* it may read a log that has ended */
    bool commits_often;     /* a server sets it: see catalog_tune_for_writes and LOCK_WAITING */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t commit_done;
    catalog *idle[STORE_IDLE_CATALOGS];
    size_t idle_count;
    struct commit_request *commit_queue;
    bool committing;
    catalog *commit_catalog; /* or NULL; while `committing`, only the leader uses it */
};

/* Refuses a store that the parent of this process opened. */
tw_status store_check_process(const tw_store *store, tw_error *error);

/* The same, and one that was opened for reading only. */
tw_status store_check_writable(const tw_store *store, tw_error *error);

/* Closes the connections that are not in use. */
void store_disconnect(tw_store *store);

static inline bool store_is_remote(const tw_store *store)
{
    return store->backend->segments->remote;
}

/* Opens a descriptor for locks that may be exclusive. It makes a wiped cache again first. */
tw_status store_open_locks(const tw_store *store, int *fd, tw_error *error);

/* Makes the catalog show every commit that has been acknowledged so far, on any node. Opening the
 * store does so. */
tw_status store_sync(tw_store *store, tw_error *error);

/* The same for the commits before a time on the monotonic clock, and whether that has been done. */
tw_status store_sync_since(tw_store *store, int64_t since_ns, tw_error *error);
static inline bool store_is_synced(const tw_store *store, int64_t since_ns)
{
    return !store->backend->replicated || store->backend->is_synced(store, since_ns);
}

/* Whether a connection shows the store. It does not after its replica has been replaced. */
static inline bool store_is_filled(const tw_store *store, const catalog *c)
{
    return !store->backend->replicated || store->backend->is_current(store, c, true);
}

/* Opens a connection of the caller's own. */
tw_status store_connect(const tw_store *store, catalog **c, tw_error *error);

/* Starts a transaction on a connection that is the caller's until store_end. A replica may not be
 * written this way. */
tw_status store_begin(tw_store *store, bool write, catalog **c, tw_error *error);

/* For the back end, which alone may see a replica that has just been made, and write to it. */
tw_status store_begin_unsynced(tw_store *store, bool write, catalog **c, tw_error *error);

typedef tw_status store_change_fn(void *context, catalog *c, tw_error *error);

/* Lives on the stack of the thread that waits for it. */
typedef struct commit_request {
    store_change_fn *change;
    void *context;
    bool synced; /* the catalog has been synced since the change was asked for */

    /* Under the store's mutex. */
    struct commit_request *next;
    bool done;
    tw_error *error;
    tw_status status;
} commit_request;

/* Runs a change while the catalog is locked, and returns once it is durable. Changes that wait at
 * the same time share one commit. So a change may run several times, and on another thread, and it
 * must not start a commit itself. Objects and buckets change through write/transaction.h. */
tw_status store_commit(tw_store *store, commit_request *request, tw_error *error);

static inline tw_status store_change(tw_store *store, store_change_fn *change, void *context,
                                     tw_error *error)
{
    return store_commit(store, &(commit_request){.change = change, .context = context}, error);
}

/* Takes a connection from the store's pool, and gives it back. */
tw_status store_borrow(tw_store *store, catalog **c, tw_error *error);
void store_return(tw_store *store, catalog *c);

/* As catalog_end. */
tw_status store_end(tw_store *store, catalog *c, tw_status status, tw_error *error);

/* Pins every segment until `*fd` is closed. Pin before reading the catalog, as locks.h explains. */
tw_status store_pin(tw_store *store, int *fd, tw_error *error);

/* Lets go of the segments from `first` up to, but not including, `end`. */
void store_unpin(int fd, uint64_t first, uint64_t end);

/* TW_NO_SPACE unless `size` more bytes leave the catalog room to record deletes. */
tw_status store_check_room(const tw_store *store, uint64_t size, tw_error *error);

tw_status store_check_catalog(tw_store *store, task *t, tw_error *error);
tw_status store_buckets(tw_store *store, buffer *buckets, tw_error *error);

/* Of a bucket or of BUCKET@SNAPSHOT, without reading its rows. */
tw_status store_bucket_totals(tw_store *store, slice bucket, bucket_totals *totals,
                              tw_error *error);
