#include "store/catalog/system.h"

#include <stdio.h>

#define NUMBERS_VERSION 1

slice settings_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket)
{
    return system_key_of_bucket(key, SETTINGS_PREFIX, bucket, slice_of(""));
}

slice upload_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket, slice id)
{
    return system_key_of_bucket(key, UPLOADS_PREFIX, bucket, id);
}

slice part_key(char key[SYSTEM_KEY_BYTES], slice id, uint64_t number)
{
    snprintf(key, SYSTEM_KEY_BYTES, number ? "part/%.*s/%05u" : "part/%.*s/", SLICE_ARG(id),
             (unsigned)number);
    return slice_of(key);
}

tw_status system_scan(catalog *c, slice prefix, slice after, int64_t limit, catalog_rows *found,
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
    catalog_rows found = {0};
    tw_status status = system_scan(c, prefix, (slice){0}, INT64_MAX, &found, error);
    if (status == TW_OK) {
        status = rows_visit(&found, visit, context, error);
    }
    buffer_free(&found.data);
    return status;
}

slice setting_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket, const char *name)
{
    return system_key_of_bucket(key, SETTINGS_PREFIX, bucket, slice_of(name));
}

tw_status system_find(catalog *c, slice key, found_row *row, tw_error *error)
{
    bucket_info system;
    TRY(tables_bucket(c, slice_of(SYSTEM_BUCKET), &system, error));
    return tables_find(c, system.id, key, row, error);
}

tw_status system_put(catalog *c, slice key, const object_facts *facts, tw_error *error)
{
    bucket_info system;
    TRY(catalog_ensure_bucket(c, slice_of(SYSTEM_BUCKET), &system, error));
    return catalog_put_object(c, system.id, key, extents_none(), facts, error);
}

tw_status system_delete(catalog *c, slice key, tw_error *error)
{
    bucket_info system;
    TRY(tables_bucket(c, slice_of(SYSTEM_BUCKET), &system, error));
    return catalog_delete(c, system.id, key, (slice){0}, error);
}

void system_decode_numbers(const object *row, void *numbers, size_t size)
{
    uint64_t *to = numbers;
    cursor from = {row->facts.metadata, false};
    cursor_varint(&from);
    to[0] = row->facts.origin;
    for (size_t i = 1; i < size / sizeof *to; i++) {
        to[i] = cursor_varint(&from);
    }
}

tw_status system_get_numbers(catalog *c, slice key, void *numbers, size_t size, bool *found,
                             tw_error *error)
{
    found_row row = {0};
    tw_status status = system_find(c, key, &row, error);
    memset(numbers, 0, size);
    if (status == TW_OK && row.found) {
        system_decode_numbers(&row.object, numbers, size);
    }
    if (found) {
        *found = row.found;
    }
    buffer_free(&row.data);
    return status;
}

tw_status system_put_numbers(catalog *c, slice key, const void *numbers, size_t size,
                             tw_error *error)
{
    const uint64_t *from = numbers;
    buffer rest = {0};
    buffer_put_varint(&rest, NUMBERS_VERSION);
    for (size_t i = 1; i < size / sizeof *from; i++) {
        buffer_put_varint(&rest, from[i]);
    }
    object_facts facts = {.origin = from[0], .metadata = buffer_slice(&rest)};
    tw_status status = rest.failed ? fail_memory(error) : system_put(c, key, &facts, error);
    buffer_free(&rest);
    return status;
}
