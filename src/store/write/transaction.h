/* Changes that depend on what the catalog holds: conditional writes, and completing an upload.
 *
 * A tw_writer stages its changes blind and takes the catalog's lock last. A transaction takes it
 * first, so its user reads, decides and writes in one step, and a refused write leaves no trace.
 * Many such steps then share the two syncs of one commit. For one thread. */
#pragma once

#include "store/write/append.h"

typedef struct transaction {
    tw_store *store;
    catalog *catalog; /* for reading, between begin and commit */

    int locks_fd;
    segment segment;
    tw_error no_room; /* why this transaction can write no bytes */
    tw_error failure; /* why it cannot commit */
    buffer extents;
    buffer sums;
    buffer record;

    /* Of a shared store. */
    attempts tries;
    buffer arrived; /* its segments that earlier tries have uploaded */
} transaction;

tw_status transaction_open(transaction *t, tw_store *store, tw_error *error);
void transaction_close(transaction *t);

/* `bytes` is about how many it will append and describe; 0 if it only deletes or sets. */
tw_status transaction_begin(transaction *t, uint64_t bytes, tw_error *error);

/* Writes a small object's bytes, and appends their extent to `extents`. */
tw_status transaction_append(transaction *t, slice data, buffer *extents, tw_error *error);

/* For spooled extents: their `arrived`. */
tw_status transaction_place(transaction *t, slice arrived, tw_error *error);

/* The extents are appended in this transaction, spooled, or those of rows that it replaces: the
 * same key's, or an upload's parts. A row of the system bucket may have none. */
tw_status transaction_put(transaction *t, const bucket_info *bucket, slice key, slice extents,
                          const object_facts *facts, tw_error *error);

/* Deletes the key from the quarantine too. */
tw_status transaction_delete(transaction *t, const bucket_info *bucket, slice key, tw_error *error);

/* Creates the bucket unless it is there. */
tw_status transaction_add_bucket(transaction *t, slice name, bucket_info *bucket, tw_error *error);

/* Only if it is empty. */
tw_status transaction_drop_bucket(transaction *t, slice name, bool *dropped, tw_error *error);

/* For a change of several steps that is half done: after a failure, nothing is committed. */
tw_status transaction_guard(transaction *t, tw_status status, const tw_error *error);

/* Makes it all durable, or none of it. After a failure the next one starts a new segment.
 *
 * In a shared store another node may commit first. Then this sets `tries.again`, and the caller
 * begins anew and runs its steps again. Bytes that were appended stay, and keep their extents. */
tw_status transaction_commit(transaction *t, tw_error *error);

/* Between transactions: lets go of the segment, so that compaction can have it. */
void transaction_seal(transaction *t);
