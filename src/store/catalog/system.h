/* The rows of the system bucket that belong to other buckets. quarantine.h has its other rows.
 *
 *     bucket/NAME/CREATED/      a bucket's settings, as metadata
 *     upload/NAME/CREATED/ID    an upload that is not complete: its key, and its object's metadata
 *     part/ID/NUMBER            a part of an upload
 *
 * CREATED tells a bucket from an earlier one of the same name, whose rows must not count. Checks
 * and compaction treat a part as any other object. */
#pragma once

#include "store/catalog/catalog.h"

#define SETTINGS_PREFIX "bucket/"
#define UPLOADS_PREFIX "upload/"
#define SYSTEM_KEY_BYTES 160
#define PARTS_MAX 10000
/* The time of its start, so that ids sort by that, and as many random digits. */
#define UPLOAD_ID_DIGITS 32

static inline url system_row(slice key)
{
    return (url){slice_of(SYSTEM_BUCKET), key};
}

slice settings_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket);

/* With an empty `id`, the prefix of all the bucket's uploads. */
slice upload_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket, slice id);

static inline slice upload_id_of(slice key)
{
    return slice_from(key, key.size - MIN(key.size, UPLOAD_ID_DIGITS));
}

/* With `number` 0, the prefix of all the upload's parts. */
slice part_key(char key[SYSTEM_KEY_BYTES], slice id, uint64_t number);

/* As catalog_scan, for the rows whose keys have a prefix and come after `after`. */
tw_status system_scan(catalog *c, slice prefix, slice after, int64_t limit, rows *found,
                      tw_error *error);

/* Visits all the rows whose keys have a prefix. `visit` may change the catalog. */
tw_status system_visit(catalog *c, slice prefix, object_fn *visit, void *context, tw_error *error);
