/* The one way in which a store's objects change: write, sync, commit, acknowledge.
 *
 * A transaction owns the segment that it appends to. Its *steps* are a function that makes the
 * changes of changes.h while the catalog is locked. Transactions of threads that commit at the same
 * time share one commit; see store_commit. There are two orders of work:
 *
 *     A tw_writer   appends and flushes first, in parallel with other writers. Its steps only
 *                   put the rows that it has staged.
 *     The server    appends within its steps, so a request checks its conditions and writes in one
 *                   go, and a refused write leaves no trace. Many requests share the flush.
 *
 * It is for one thread, and is used for one commit after another. */
#pragma once

#include "store/write/uploads.h"

/* Start it as {store, .locks_fd = -1}. */
typedef struct transaction {
    tw_store *store;
    bool synced; /* its user has synced the catalog since the changes were asked for */
    int locks_fd;
    segment segment;
    upload_queue uploads;

    /* While the steps run. */
    catalog *catalog;   /* they may read it */
    unsigned runs;      /* the earlier ones, for this commit */
    tw_error no_room;   /* why they can write no bytes */
    tw_error failure;   /* why they cannot be committed */
    bool needs_segment; /* an earlier run has ended the segment, and this one wants another */
    lifetime made;      /* of the version or the delete marker that the latest change has made */
    bool over_quota;    /* a put sets it when that is why it is refused */
    bool quarantine_checked;
    bool has_quarantine;

    /* Scratch space. */
    buffer extents;
    buffer sums;
    buffer record;
} transaction;

/* Makes sure of a segment with room for so many bytes. Not within the steps. */
tw_status transaction_make_room(transaction *t, uint64_t bytes, tw_error *error);

/* Makes all that has been appended durable. */
tw_status transaction_flush(transaction *t, tw_error *error);

typedef tw_status steps_fn(void *context, transaction *t, tw_error *error);

/* Runs the steps, flushes, and commits: all of it or none. `bytes` is about how many the steps will
 * append and describe; 0 if they only change rows. After a failure a new segment is started.
 *
 * The steps may run several times, and on another thread. Bytes that an earlier run has appended
 * stay, and keep their extents. */
tw_status transaction_commit(transaction *t, uint64_t bytes, steps_fn *steps, void *context,
                             tw_error *error);

/* The same in a transaction of its own, for steps that write no bytes. */
tw_status transaction_run(tw_store *store, steps_fn *steps, void *context, tw_error *error);

/* Within the steps: whether they can go on. */
tw_status transaction_check(transaction *t, bool writes_bytes, tw_error *error);

/* Passes a status on. After a failure nothing is committed, since a change may be half done. */
tw_status transaction_guard(transaction *t, tw_status status, const tw_error *error);

/* Between commits: lets go of the segment, so that compaction can have it. */
void transaction_seal(transaction *t);

void transaction_close(transaction *t);
