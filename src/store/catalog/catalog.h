/* The catalog's buckets, objects and segments. schema.h has the terms. */
#pragma once

#include "store/catalog/connection.h"
#include "store/format/object.h"

tw_status catalog_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error);
/* A bucket that is missing is no error here. It has the id 0, and so no rows. */
tw_status catalog_look_for_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error);
tw_status catalog_ensure_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error);
tw_status catalog_drop_bucket_if_empty(catalog *c, slice name, tw_error *error);

/* Appends a bucket_info for each bucket, in name order. */
tw_status catalog_buckets(catalog *c, buffer *buckets, tw_error *error);

tw_status catalog_put(catalog *c, int64_t bucket, slice key, slice record, tw_error *error);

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

/* The keys that start with `prefix`, or with `exact` only that key. `end` is scratch space. */
key_range key_range_of(slice prefix, bool exact, int64_t limit, char end[KEY_MAX_BYTES + 2]);

/* Rows copied out of the catalog, with their records still encoded. Starts as zeros. */
typedef struct rows {
    buffer data;
    int64_t count;
    size_t last_at; /* where the last one starts */
} rows;

/* Replaces the contents of `found`. */
tw_status catalog_scan(catalog *c, int64_t bucket, key_range range, rows *found, tw_error *error);

/* Decodes and visits each. The objects point into `found`. */
tw_status rows_visit(const rows *found, object_fn *visit, void *context, tw_error *error);

/* Decodes the next one, for a cursor over `data`. */
tw_status rows_next(cursor *from, object *o, tw_error *error);

slice rows_last_key(const rows *found);

/* The object holds until the next call of either of these. */
tw_status catalog_find(catalog *c, int64_t bucket, slice key, object *o, bool *found,
                       tw_error *error);
tw_status catalog_find_url(catalog *c, url name, object *o, bool *found, tw_error *error);

/* Registers the segment `*id`, or if that is 0 one whose id has never been used. */
tw_status catalog_add_segment(catalog *c, uint32_t *id, tw_error *error);
tw_status catalog_drop_segment(catalog *c, uint32_t id, tw_error *error);

/* For a new catalog of a folder that may have had segments which are out of sight, as on a drive
 * that is not mounted: new ids go on far past `last_seen`, at a random distance. */
tw_status catalog_skip_segment_ids(catalog *c, uint32_t last_seen, tw_error *error);

/* Appends each segment's id, ascending, to an array of uint32_t. */
tw_status catalog_segments(catalog *c, buffer *ids, tw_error *error);
