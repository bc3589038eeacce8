/* The state of a store that lives in S3, where many nodes share it.
 *
 * The store's folder is a cache, laid out as a local store is. It holds a replica of the catalog,
 * which log.c keeps up to date, and parts of the segments. The folder may be wiped at any time. It
 * is then made again, and the replica in it has the next *generation* number. */
#pragma once

#include "store/catalog/pq.h"
#include "store/catalog/replica.h"
#include "store/shared/prefix.h"
#include "store/store.h"

#define SHARED_VERSION 2
#define DATABASE_MARKER_VERSION 3 /* of a marker that names a catalog in PostgreSQL */

typedef struct shared {
    /* Set at open. */
    s3_prefix s3;
    uint8_t id[ID_BYTES];
    int64_t grace_period_s;         /* for which what is dead stays readable */
    char catalog[PQ_ADDRESS_BYTES]; /* the address of its database, or empty with the log */
    uint64_t cache_bytes;
    _Atomic uint64_t *cached_bytes;  /* about; the processes that use the folder share it */
    _Atomic int64_t paused_until_ns; /* the cache is not filled before this, as its disk is full */

    /* These change, under `folder_mutex`, when the folder has been wiped and is made anew. */
    pthread_mutex_t folder_mutex;
    int catalog_fd;
    atomic_uint generation;

    /* Under `sync_mutex`, which is held while catching up. */
    pthread_mutex_t sync_mutex;
    _Atomic int64_t synced_ns; /* all commits before this moment have been applied */
    atomic_uint synced_generation;
    int64_t failed_ns; /* when the latest failure ended */
    tw_error failure;
    int64_t clock_read_ns; /* when S3 last told its time, with a catalog in PostgreSQL */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    int64_t head;   /* this was the log's last entry... */
    int64_t head_s; /* ...at this time, by S3's clock; 0 if that is not known */
    buffer keys;
    _Atomic int64_t keys_version;

    /* Under `ids_mutex`: the segment ids that this process has reserved. */
    pthread_mutex_t ids_mutex;
    uint32_t next_id;
    uint32_t ids_left;
    uint32_t ids_block;

    _Atomic int64_t tidied_ns; /* when it last deleted old receipts from the database */
    atomic_bool has_committed; /* or has tried to */
} shared;

static inline shared *shared_of(const tw_store *store)
{
    return store->state;
}

/* Also in the child of a fork, where a thread that is gone may hold one. */
void shared_init_mutexes(shared *sh);

/* Makes the folder anew if it has been wiped. */
tw_status shared_attach(const tw_store *store, tw_error *error);

/* Takes over the catalog's access keys, if they have changed. */
tw_status shared_read_keys(shared *sh, catalog *c, tw_error *error);

/* Catches up by `catch_up`, unless that has been done since that time. Threads that ask at once
 * share the work, and its failure. */
typedef tw_status catch_up_fn(tw_store *store, size_t expected, tw_error *error);
tw_status shared_sync(tw_store *store, int64_t since_ns, catch_up_fn *catch_up, size_t expected,
                      tw_error *error);

/* After a try at a commit has lost to another node: pauses for a random time, which grows with
 * each loss, or gives up. `unit_ns` is about how long a try is exposed to rivals. */
tw_status shared_back_off(const tw_store *store, attempts *tries, int64_t unit_ns, tw_error *error);

/* Throws this node's catalog away, unless that has happened since `c` was opened. */
void shared_discard_catalog(const tw_store *store, const catalog *c);
