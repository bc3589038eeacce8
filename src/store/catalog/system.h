/* The rows of the system bucket that belong to other buckets. quarantine.h and stamps.h have its
 * other rows.
 *
 *     bucket/NAME/CREATED/      a bucket's settings, as metadata
 *     bucket/NAME/CREATED/...   its rules and totals (ledger.h), its snapshots, and more settings
 *     upload/NAME/CREATED/ID    an upload that is not complete: its key, and its object's metadata
 *     part/ID/NUMBER            a part of an upload
 *
 * CREATED tells a bucket from an earlier one of the same name, whose rows must not count. Checks
 * and compaction treat a part as any other object. */
#pragma once

#include "store/catalog/catalog.h"

#define UPLOADS_PREFIX "upload/"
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
tw_status system_scan(catalog *c, slice prefix, slice after, int64_t limit, catalog_rows *found,
                      tw_error *error);

/* Visits all the rows whose keys have a prefix. `visit` may change the catalog. */
tw_status system_visit(catalog *c, slice prefix, object_fn *visit, void *context, tw_error *error);

/* The key of one more row among a bucket's settings. It is deleted with the bucket, and backed up.
 */
slice setting_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket, const char *name);

/* Unlike catalog_find, these leave alone what the caller has found before. */
tw_status system_find(catalog *c, slice key, found_row *row, tw_error *error);
tw_status system_put(catalog *c, slice key, const object_facts *facts, tw_error *error);
tw_status system_delete(catalog *c, slice key, tw_error *error);

/* Rows that hold a struct of uint64_t, which has `size` bytes. The first number is the record's
 * origin. A row that is missing, or is shorter than the struct, gives zeros. `found` may be NULL.
 */
tw_status system_get_numbers(catalog *c, slice key, void *numbers, size_t size, bool *found,
                             tw_error *error);
tw_status system_put_numbers(catalog *c, slice key, const void *numbers, size_t size,
                             tw_error *error);
void system_decode_numbers(const object *row, void *numbers, size_t size);
