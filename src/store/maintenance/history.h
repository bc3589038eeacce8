/* Named snapshots of buckets, and the upkeep of the rows that they keep. catalog/lifetimes.h has
 * the terms. These have nothing to do with tw_snapshot, which is a copy of tensors. */
#pragma once

#include "store/catalog/lifetimes.h"
#include "store/store.h"

tw_status store_create_snapshot(tw_store *store, slice bucket, slice name, snapshot_info *made,
                                tw_error *error);

/* Appends a snapshot_info for each snapshot, oldest first. An empty `bucket` means all buckets. */
tw_status store_list_snapshots(tw_store *store, slice bucket, buffer *found, tw_error *error);

/* The task counts the past rows that only this snapshot kept. Compaction frees their bytes. */
tw_status store_remove_snapshot(tw_store *store, slice bucket, slice name, task *t,
                                tw_error *error);

typedef struct restore_result {
    uint64_t restored; /* objects that had been deleted or replaced */
    uint64_t removed;  /* objects that the snapshot lacks */
} restore_result;

/* Makes the bucket's objects those of the snapshot, in one commit that moves no bytes. All
 * snapshots stay. In a bucket that keeps versions, these changes are new versions like any others.
 */
tw_status store_restore_snapshot(tw_store *store, slice bucket, slice name, task *t,
                                 restore_result *result, tw_error *error);

/* Finishes what an interrupted removal has left, counts the buckets that have no totals yet, and
 * stops noting changes for backups that no longer run. */
tw_status history_tidy(tw_store *store, task *t, tw_error *error);

/* Puts the name of a row, of any area, before the message. */
void history_name_row(tw_error *error, url row);
