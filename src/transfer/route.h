/* What an engine learns about one dataset's files: which chunks of them it keeps mapped, and on a
 * GPU pinned, and which paths have refused them. Lanes share it. */
#pragma once

#include "base/threads.h"
#include "transfer/path.h"

#define CHUNK_BYTES (64 * MIB)

typedef enum access_pattern {
    ACCESS_ONCE,     /* keeps no chunk */
    ACCESS_BUFFERED, /* nor does this, which reads through the page cache */
    ACCESS_STREAMED, /* keeps the chunks that are in memory already; reads around the page cache */
    ACCESS_REPEATED, /* also brings the dataset into the page cache, if it fits the budget */
} access_pattern;

/* Whether one dataset, or one upload, takes a path that needs a server. Lanes share it. */
typedef struct server_plan {
    const path_ops *path; /* NULL if it does not */
    _Atomic int64_t paused_until_ns;
} server_plan;

/* `client` is NULL for bytes that no server offers. */
tw_status server_plan_make(server_plan *plan, const engine *e, const s3_client *client,
                           uint64_t bytes, tw_error *error);

/* For bytes that are in no local file: fails if the forced path needs one. */
tw_status check_remote_path(const engine *e, tw_error *error);

typedef struct fine_sums fine_sums;

typedef struct chunk {
    /* The address at which the device would see offset 0 of the file, plus 1; 0 until it is kept.
     */
    _Atomic uint64_t base;
    _Atomic int64_t retry_at_ns; /* when to look again at a chunk that could not be kept */

    pthread_mutex_t mutex; /* held while it is being kept */
    void *mapping;
    uint64_t mapping_offset; /* in the file */
    size_t size;
    fine_sums *_Atomic fine_sums; /* NULL until a part of a block is read */
} chunk;

struct route {
    engine *engine;
    const dataset *dataset;
    access_pattern pattern;
    bool fills_cache;     /* reads are buffered */
    bool loads_chunks;    /* a cold chunk is read whole, at the disk's sequential speed */
    uint64_t keep_bytes;  /* this rank's share of the page cache */
    bool shared_by_ranks; /* they all read this dataset, so together they may pin all the shares */
    _Atomic uint64_t kept_bytes;
    _Atomic uint8_t *refusals; /* for each file, a bit for each tw_path */

    const path_ops *chunk_path; /* the one that reads the kept chunks */
    chunk *chunks;              /* NULL if none are kept */
    size_t *first_chunk;        /* of each file, and past the last */

    source_link links[THREADS_MAX]; /* each lane's, to a remote dataset */
    server_plan server;
};

/* Zeros may be closed too. */
tw_status route_open(route *r, engine *e, const dataset *d, access_pattern pattern,
                     uint64_t keep_bytes, tw_error *error);
void route_close(route *r);

static inline chunk *route_chunk(const route *r, uint32_t file, uint64_t offset)
{
    return &r->chunks[r->first_chunk[file] + offset / CHUNK_BYTES];
}

/* Keeps the chunk around an offset if it should be kept, and can. Reading it from the disk takes
 * one of `*loads`. */
void route_try_keep(route *r, uint32_t file, uint64_t offset, unsigned *loads);

static inline bool route_is_refused(const route *r, uint32_t file, const path_ops *path)
{
    return r->refusals[file] & 1U << path->id;
}

/* Remembers that a path will not take a file, and says so in the statistics. */
void route_refuse(route *r, uint32_t file, const path_ops *path, const tw_error *reason);
