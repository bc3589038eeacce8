#include "store/catalog/system.h"

#include <inttypes.h>
#include <stdio.h>

static slice bucket_key(char key[SYSTEM_KEY_BYTES], const char *prefix, const bucket_info *bucket,
                        slice rest)
{
    snprintf(key, SYSTEM_KEY_BYTES, "%s%s/%016" PRIx64 "/%.*s", prefix, bucket->name,
             (uint64_t)bucket->created_ns, SLICE_ARG(rest));
    return slice_of(key);
}

slice settings_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket)
{
    return bucket_key(key, SETTINGS_PREFIX, bucket, slice_of(""));
}

slice upload_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket, slice id)
{
    return bucket_key(key, UPLOADS_PREFIX, bucket, id);
}

slice part_key(char key[SYSTEM_KEY_BYTES], slice id, uint64_t number)
{
    snprintf(key, SYSTEM_KEY_BYTES, number ? "part/%.*s/%05u" : "part/%.*s/", SLICE_ARG(id),
             (unsigned)number);
    return slice_of(key);
}

tw_status system_scan(catalog *c, slice prefix, slice after, int64_t limit, rows *found,
                      tw_error *error)
{
    char first[KEY_MAX_BYTES + 2];
    char end[KEY_MAX_BYTES + 2];
    bucket_info system;
    TRY(catalog_look_for_bucket(c, slice_of(SYSTEM_BUCKET), &system, error));
    key_range range = key_range_of(prefix, false, limit, end);
    if (after.size > 0) {
        range.first = key_range_of(after, true, 0, first).end;
    }
    return catalog_scan(c, system.id, range, found, error);
}

tw_status system_visit(catalog *c, slice prefix, object_fn *visit, void *context, tw_error *error)
{
    rows found = {0};
    tw_status status = system_scan(c, prefix, (slice){0}, INT64_MAX, &found, error);
    if (status == TW_OK) {
        status = rows_visit(&found, visit, context, error);
    }
    buffer_free(&found.data);
    return status;
}
