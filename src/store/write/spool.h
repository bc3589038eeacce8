/* Writing many large objects at once, each at its sender's pace.
 *
 * Each takes a run of a shared segment for every extent, and fills it through a descriptor of its
 * own. So a slow sender holds up nobody, and a thousand of them make no thousand segments. Such
 * segments have no directory: the transaction that commits an object describes it elsewhere. */
#pragma once

#include "store/write/append.h"

/* Writes to one file take turns in the kernel, so there are a few. */
#define SPOOL_SEGMENTS 4

/* Start it as {store, PTHREAD_MUTEX_INITIALIZER}. */
typedef struct spool {
    tw_store *store;
    pthread_mutex_t mutex;
    struct spool_segment *segments[SPOOL_SEGMENTS];
} spool;

/* Lets go of its segments, so that compaction can have them once their writers are done. */
void spool_seal(spool *s);

/* One object's bytes, for one thread at a time. Start it as {spool, size}. */
typedef struct spooled {
    spool *spool;
    uint64_t left;  /* the bytes to come */
    buffer extents; /* the finished ones, for the record */
    buffer arrived; /* in a shared store each has a segment of its own, as uploads.h lists them */

    buffer runs;   /* all that it has taken */
    uint32_t done; /* of the last run */
    uint32_t block_state;
    buffer sums;
} spooled;

/* An extent is durable once its last byte is written. */
tw_status spooled_write(spooled *o, slice data, tw_error *error);

/* Until this, compaction spares the runs. With `discard` their disk space is freed now; never set
 * it if a commit may have taken effect. */
void spooled_close(spooled *o, bool discard);
