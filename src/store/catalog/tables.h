/* The catalog's tables, row by row. schema.h has the terms. These know nothing of snapshots,
 * versions or totals: read a bucket through catalog.h, and change it through lifetimes.h. */
#pragma once

#include "store/catalog/connection.h"
#include "store/format/object.h"

/* The id is 0 if there is none. */
tw_status tables_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error);

/* Does nothing if the name is taken. */
tw_status catalog_add_bucket(catalog *c, slice name, int64_t created_ns, tw_error *error);
tw_status catalog_drop_bucket_if_empty(catalog *c, slice name, tw_error *error);

/* Appends a bucket_info for each bucket, in name order. */
tw_status catalog_buckets(catalog *c, buffer *buckets, tw_error *error);

tw_status catalog_put(catalog *c, int64_t bucket, slice key, slice record, tw_error *error);

/* The same, unless the key has a row. */
tw_status catalog_insert(catalog *c, int64_t bucket, slice key, slice record, bool *added,
                         tw_error *error);

/* With a non-empty `expected`, these change only a row that still holds that record. */
tw_status catalog_replace(catalog *c, int64_t bucket, slice key, slice record, slice expected,
                          tw_error *error);
tw_status catalog_delete(catalog *c, int64_t bucket, slice key, slice expected, tw_error *error);

typedef tw_status object_fn(void *context, const object *o, tw_error *error);

typedef struct key_range {
    slice first;   /* included */
    slice end;     /* not included */
    int64_t limit; /* on rows */
} key_range;

/* The keys that start with `prefix`, or with `exact` only that key. `end` is scratch space,
 * one byte longer than the prefix. */
key_range key_range_of(slice prefix, bool exact, int64_t limit, char *end);

/* Rows copied out of the catalog, with their records still encoded. Starts as zeros. */
typedef struct catalog_rows {
    buffer data;
    int64_t count;
    size_t last_at; /* where the last one starts */
} catalog_rows;

/* Replaces the contents of `found`. */
tw_status tables_scan(catalog *c, int64_t bucket, key_range range, catalog_rows *found,
                      tw_error *error);

void rows_add(catalog_rows *found, slice key, slice record);

/* Decodes and visits each. The objects point into `found`. */
tw_status rows_visit(const catalog_rows *found, object_fn *visit, void *context, tw_error *error);

/* Decodes the next one, for a cursor over `data`. */
tw_status rows_next(cursor *from, object *o, tw_error *error);

slice rows_last_key(const catalog_rows *found);

/* One row that is copied out of the catalog. Start it as zeros, and free `data`. */
typedef struct found_row {
    buffer data;
    object object;
    bool found; /* also if its record is damaged */
} found_row;

tw_status tables_find(catalog *c, int64_t bucket, slice key, found_row *row, tw_error *error);

/* ---- For a catalog whose transactions run side by side, on a server. With SQLite these do
 * nothing. ---- */

/* Whether tables_expect is worth calling. It names a row that this transaction, which writes, will
 * soon use. All such rows are then fetched in one round trip. */
bool tables_want_notice(const catalog *c);
tw_status tables_expect(catalog *c, int64_t bucket, slice key, tw_error *error);

/* Keeps other commits out of the bucket from now on, so that its totals are exact. */
tw_status tables_hold(catalog *c, int64_t bucket, tw_error *error);

/* `*kept` tells whether the database counts the rows itself. With `update`, it gives these totals
 * for the rest of the transaction. */
tw_status tables_totals(catalog *c, int64_t bucket, bool update, bucket_totals *totals, bool *kept,
                        tw_error *error);

/* Makes the transaction run again if, with the commits that come before its own, the bucket would
 * hold more than `quota` bytes. */
tw_status tables_keep_quota(catalog *c, int64_t bucket, uint64_t quota, tw_error *error);

/* A buffer that lives as long as the connection, for catalog_find. */
buffer *tables_scratch(catalog *c);

/* Registers the segment `*id`, or if that is 0 one whose id has never been used. */
tw_status catalog_add_segment(catalog *c, uint32_t *id, tw_error *error);
tw_status catalog_drop_segment(catalog *c, uint32_t id, tw_error *error);

/* For a new catalog of a folder that may have had segments which are out of sight, as on a drive
 * that is not mounted: new ids go on far past `last_seen`, at a random distance. */
tw_status catalog_skip_segment_ids(catalog *c, uint32_t last_seen, tw_error *error);

/* Appends each segment's id, ascending, to an array of uint32_t. */
tw_status catalog_segments(catalog *c, buffer *ids, tw_error *error);
