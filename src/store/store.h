/* An open store: its folder, and the catalog connections that its threads share. */
#pragma once

#include "store/catalog/catalog.h"

#include <limits.h>
#include <pthread.h>

#define SEGMENTS_NAME "segments"
#define STORE_IDLE_CATALOGS 16

typedef struct shared shared;

struct tw_store {
    /* Set at open. */
    shared *shared;   /* NULL for a local store. Otherwise the folder is a cache */
    const char *name; /* for messages: the folder, or the address */
    char folder[PATH_MAX];
    int folder_fd;
    int locks_fd;
    bool writable;
    unsigned fork_generation;
    uint32_t segment_bytes; /* the size past which a writer starts a new one; the largest extent */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t commit_done;
    catalog *idle[STORE_IDLE_CATALOGS];
    size_t idle_count;
    struct commit_request *commit_queue;
    bool committing;
};

/* Opens the folder but not the catalog, which may be missing or damaged. */
tw_status store_open_folder(const char *folder, const tw_store_options *options, tw_store **opened,
                            tw_error *error);

/* Checks the catalog's version, and with `create` makes the catalog of a new store. */
tw_status store_open_catalog(tw_store *store, bool create, tw_error *error);

/* Refuses a store that the parent of this process opened. */
tw_status store_check_process(const tw_store *store, tw_error *error);

/* Closes the connections that are not in use. */
void store_disconnect(tw_store *store);

/* Makes the catalog show every commit that has been acknowledged so far, on any node. Opening the
 * store does so. */
tw_status store_sync(tw_store *store, tw_error *error);

/* A connection of the caller's own. It is stale once a shared store's cache has been wiped. */
tw_status store_connect(const tw_store *store, catalog **c, tw_error *error);
bool store_is_current(const tw_store *store, const catalog *c);

/* Starts a transaction on a connection that is the caller's until store_end. Only a local store may
 * be written this way. */
tw_status store_begin(tw_store *store, bool write, catalog **c, tw_error *error);

/* For log.c, which alone may see a catalog that has just been made anew, and write to it. */
tw_status store_begin_unsynced(tw_store *store, bool write, catalog **c, tw_error *error);

/* The tries at one commit. Starts as zeros. */
typedef struct attempts {
    int64_t started_ns; /* the latest */
    int64_t lost_ns;    /* in those that other nodes have won */
    bool fresh;         /* the catalog has been synced since the change was asked for */
    bool again;         /* another node has committed first, so the transaction must be run again */
} attempts;

typedef tw_status store_change_fn(void *context, catalog *c, tw_error *error);

/* Runs `change` in a transaction, and commits. In a shared store it may run several times. */
tw_status store_change(tw_store *store, store_change_fn *change, void *context, tw_error *error);

/* Starts a transaction that writes, on a connection of the caller's own. */
tw_status store_lock_catalog(int locks_fd, catalog *c, tw_error *error);

/* As catalog_end. */
tw_status store_end(tw_store *store, catalog *c, tw_status status, tw_error *error);

/* Pins every segment until `*fd` is closed. Pin first, then read the catalog: compaction repoints
 * rows first, then looks for pins, so either it sees the pin or the reader sees the new rows. */
tw_status store_pin(tw_store *store, int *fd, tw_error *error);

/* Lets go of the segments from `first` up to, but not including, `end`. */
void store_unpin(int fd, uint64_t first, uint64_t end);

/* TW_NO_SPACE unless `size` more bytes leave the catalog room to record deletes. */
tw_status store_check_room(const tw_store *store, uint64_t size, tw_error *error);

tw_status store_check_catalog(tw_store *store, task *t, tw_error *error);
tw_status store_buckets(tw_store *store, buffer *buckets, tw_error *error);

/* Appends the id of each segment file, ascending, to an array of uint32_t. */
tw_status store_segment_files(const tw_store *store, buffer *ids, tw_error *error);

/* For qsort and bsearch, over uint32_t or structs that start with one. */
int segment_id_compare(const void *a, const void *b);
