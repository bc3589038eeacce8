/* Rows with lifetimes, and the snapshots that rest on them.
 *
 * Terms:
 *     epoch      A bucket's clock. It ticks only when a snapshot is taken, so commits do not
 * contend for it. lifetime   The epoch in which a row became current, and the one in which it
 * ended. snapshot   A name for an epoch that has ended. Taking one writes two rows. past row   A
 * row that was replaced or deleted while a snapshot showed it. It has moved to the bucket's
 * AREA_PAST, where its key's suffix is the epoch of its end.
 *
 * While a bucket has no snapshot, rows are born in epoch 0, which every later snapshot shows. Their
 * records are then just what their writers made.
 *
 * Every change to a current row goes through current_put or current_delete, except that compaction
 * points a row at a copy of its bytes. They keep the past rows and the ledger. */
#pragma once

#include "store/catalog/ledger.h"

#define SNAPSHOTS_MAX 10000

/* These know nothing of S3's versions, which versions.h adds. The object's record may be empty. */
tw_status current_put(catalog *c, const bucket_info *bucket, const object *o, tw_error *error);
tw_status current_delete(catalog *c, const bucket_info *bucket, slice key, tw_error *error);

/* As tables_find, for a row that is about to be replaced. A damaged one counts as not found, unless
 * the catalog is a replica, which can be made again. */
tw_status current_find(catalog *c, const bucket_info *bucket, slice key, found_row *row,
                       tw_error *error);

typedef struct snapshot_info {
    char bucket[BUCKET_MAX_BYTES + 1];
    char name[SNAPSHOT_MAX_BYTES + 1];
    snapshot_facts facts;
} snapshot_info;

/* Appends a snapshot_info for each of the bucket's snapshots, oldest first. */
tw_status snapshots_list(catalog *c, const bucket_info *bucket, buffer *found, tw_error *error);

/* Whether any in such a list, of one bucket, shows a past row. */
bool snapshots_show(const buffer *list, const lifetime *life);

tw_status snapshots_add(catalog *c, const bucket_info *bucket, slice name, snapshot_info *made,
                        tw_error *error);

/* The past rows that only it showed stay, for maintenance/history.h to delete. */
tw_status snapshots_drop(catalog *c, const bucket_info *bucket, slice name, tw_error *error);

/* `*dropped` is false if the bucket has objects, versions or snapshots. The rows of the system
 * bucket are the caller's to delete. */
tw_status lifetimes_drop_bucket(catalog *c, slice name, bool *dropped, tw_error *error);
