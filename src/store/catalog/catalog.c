#include "store/catalog/catalog.h"

#include "base/clock.h"
#include "store/catalog/walk.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Names ---- */

slice area_name(char name[AREA_NAME_BYTES], const bucket_info *bucket, area which)
{
    size_t marked = which != AREA_CURRENT;
    name[0] = AREA_MARKS[which - marked];
    memcpy(name + marked, bucket->name, sizeof bucket->name);
    return slice_of(name);
}

area area_of_name(slice name)
{
    for (area a = AREA_PAST; a < AREA_COUNT && name.size > 0; a++) {
        if (name.data[0] == AREA_MARKS[a - 1]) {
            return a;
        }
    }
    return AREA_CURRENT;
}

slice retired_key(char to[ROW_KEY_MAX_BYTES + 1], slice key, uint64_t suffix)
{
    key.size = MIN(key.size, KEY_MAX_BYTES);
    memmove(to, key.data, key.size);
    to[key.size] = '\0';
    snprintf(to + key.size + 1, KEY_SUFFIX_BYTES, "%016" PRIx64, suffix);
    return (slice){to, key.size + KEY_SUFFIX_BYTES};
}

slice system_key_of_bucket(char key[SYSTEM_KEY_BYTES], const char *prefix,
                           const bucket_info *bucket, slice rest)
{
    snprintf(key, SYSTEM_KEY_BYTES, "%s%s/%016" PRIx64 "/%.*s", prefix, bucket->name,
             (uint64_t)bucket->created_ns, SLICE_ARG(rest));
    return slice_of(key);
}

slice snapshot_key(char key[SYSTEM_KEY_BYTES], const bucket_info *bucket, slice name)
{
    size_t size =
        system_key_of_bucket(key, SETTINGS_PREFIX, bucket, slice_of(SNAPSHOTS_SETTING)).size;
    snprintf(key + size, SYSTEM_KEY_BYTES - size, "%.*s", SLICE_ARG(name));
    return slice_of(key);
}

/* ---- Buckets ---- */

static tw_status look_for_snapshot(catalog *c, slice name, bucket_info *bucket, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    bucket_info system;
    TRY(tables_bucket(c, slice_of(SYSTEM_BUCKET), &system, error));
    found_row row = {0};
    tw_status status = tables_find(c, system.id, snapshot_key(key, bucket, name), &row, error);
    bool found = status == TW_OK && row.found && row.object.facts.origin <= EPOCH_MAX;
    bucket->id = found ? bucket->id | (int64_t)(row.object.facts.origin + 1) << SNAPSHOT_SHIFT : 0;
    buffer_free(&row.data);
    return status;
}

tw_status catalog_look_for_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error)
{
    area which = area_of_name(name);
    slice own = bucket_without_snapshot(slice_from(name, which != AREA_CURRENT));
    *bucket = (bucket_info){0};
    TRY(tables_bucket(c, own, bucket, error));
    if (bucket->id == 0 || own.size == name.size) {
        return TW_OK;
    }
    bucket->id = area_id(bucket->id, which);
    return which == AREA_CURRENT ? look_for_snapshot(c, snapshot_of_bucket(name), bucket, error)
                                 : TW_OK;
}

tw_status catalog_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error)
{
    TRY(catalog_look_for_bucket(c, name, bucket, error));
    if (bucket->id != 0) {
        return TW_OK;
    }
    if (snapshot_of_bucket(name).data) {
        return fail(error, TW_NOT_FOUND,
                    "tw://%.*s: no such snapshot; `tensorwell snapshot list` lists them",
                    SLICE_ARG(name));
    }
    return fail(error, TW_NOT_FOUND, "tw://%.*s: no such bucket; `tensorwell ls` lists them",
                SLICE_ARG(name));
}

tw_status catalog_ensure_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error)
{
    TRY(tables_bucket(c, name, bucket, error));
    if (bucket->id != 0) {
        return TW_OK;
    }
    TRY(catalog_add_bucket(c, name, clock_ns(CLOCK_REALTIME), error));
    return catalog_bucket(c, name, bucket, error);
}

/* ---- Snapshots ----
 *
 * A snapshot shows the current rows that were born in its epoch or before, and the past rows whose
 * lifetime includes its epoch. No key has more than one of these. */

static tw_status merge_shown(row_walk *current, row_walk *past, uint64_t epoch, int64_t limit,
                             catalog_rows *found, tw_error *error)
{
    TRY(walk_next(current, error));
    TRY(walk_next(past, error));
    while (found->count < limit && (current->row || past->row)) {
        row_walk *least = walk_least(current, past);
        if (snapshot_shows(epoch, &least->row->facts.life)) {
            rows_add(found, key_without_suffix(least->row->key), least->row->record);
        }
        TRY(walk_next(least, error));
    }
    return found->data.failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_scan(catalog *c, int64_t bucket, key_range range, catalog_rows *found,
                       tw_error *error)
{
    if (!id_is_snapshot(bucket)) {
        return tables_scan(c, bucket, range, found, error);
    }
    row_walk current;
    row_walk past;
    walk_start(&current, c, area_id(bucket, AREA_CURRENT), range);
    walk_start(&past, c, area_id(bucket, AREA_PAST), range);
    buffer_clear(&found->data);
    found->count = 0;
    tw_status status =
        merge_shown(&current, &past, snapshot_epoch(bucket), range.limit, found, error);
    walk_end(&current);
    walk_end(&past);
    return status;
}

/* Only the first row that ended after the epoch can have been current in it. */
static tw_status find_past(catalog *c, int64_t bucket, slice key, found_row *row, tw_error *error)
{
    char first[ROW_KEY_MAX_BYTES + 1];
    char end[ROW_KEY_MAX_BYTES + 1];
    key_range range = {retired_key(first, key, snapshot_epoch(bucket) + 1),
                       retired_key(end, key, UINT64_MAX), 1};
    catalog_rows found = {row->data};
    tw_status status = tables_scan(c, area_id(bucket, AREA_PAST), range, &found, error);
    row->data = found.data;
    row->found = status == TW_OK && found.count > 0 && key.size <= KEY_MAX_BYTES;
    if (row->found) {
        TRY(rows_next(&(cursor){buffer_slice(&found.data), false}, &row->object, error));
        row->object.key = key;
        row->found = snapshot_shows(snapshot_epoch(bucket), &row->object.facts.life);
    }
    return status;
}

static tw_status find_shown(catalog *c, int64_t bucket, slice key, found_row *row, tw_error *error)
{
    TRY(tables_find(c, area_id(bucket, AREA_CURRENT), key, row, error));
    if (row->found && snapshot_shows(snapshot_epoch(bucket), &row->object.facts.life)) {
        return TW_OK;
    }
    return find_past(c, bucket, key, row, error);
}

/* ---- Objects ---- */

tw_status catalog_find(catalog *c, int64_t bucket, slice key, object *o, bool *found,
                       tw_error *error)
{
    buffer *kept = tables_scratch(c);
    found_row row = {*kept};
    tw_status status = id_is_snapshot(bucket) ? find_shown(c, bucket, key, &row, error)
                                              : tables_find(c, bucket, key, &row, error);
    *kept = row.data;
    *o = row.object;
    *found = row.found;
    return status;
}

tw_status catalog_find_url(catalog *c, url name, object *o, bool *found, tw_error *error)
{
    bucket_info bucket;
    TRY(catalog_look_for_bucket(c, name.bucket, &bucket, error));
    return catalog_find(c, bucket.id, name.key, o, found, error);
}

tw_status catalog_put_object(catalog *c, int64_t bucket, slice key, slice extents,
                             const object_facts *facts, tw_error *error)
{
    buffer record = {0};
    object_encode(&record, key, extents, facts);
    tw_status status = record.failed ? fail_memory(error)
                                     : catalog_put(c, bucket, key, buffer_slice(&record), error);
    buffer_free(&record);
    return status;
}
