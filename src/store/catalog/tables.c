#include "store/catalog/tables.h"

#include "base/clock.h"
#include "base/invariant.h"
#include "store/catalog/sql.h"
#include "store/catalog/stamps.h"

#include <stdio.h>

#define SKIPPED_IDS_MIN (1 << 20)
#define SKIPPED_IDS_SPREAD (1 << 24)

tw_status tables_bucket(catalog *c, slice name, bucket_info *bucket, tw_error *error)
{
    bucket_info *latest = &c->latest[slice_is(name, SYSTEM_BUCKET)];
    if (latest->id == 0 || !slice_is(name, latest->name)) {
        int64_t found[2] = {0};
        TRY(sql_run(c, FIND_BUCKET, (arguments){0, {name}}, sql_read_numbers, found, error));
        *latest = (bucket_info){.id = found[0], .created_ns = found[1]};
        memcpy(latest->name, name.data, MIN(name.size, BUCKET_MAX_BYTES));
    }
    *bucket = *latest;
    return TW_OK;
}

tw_status catalog_add_bucket(catalog *c, slice name, int64_t created_ns, tw_error *error)
{
    return sql_change(c, ADD_BUCKET, (arguments){created_ns, {name}}, error);
}

tw_status catalog_drop_bucket_if_empty(catalog *c, slice name, tw_error *error)
{
    c->latest[0].id = c->latest[1].id = c->stamps.system = c->stamps.bucket = 0;
    return sql_change(c, DROP_BUCKET, (arguments){0, {name}}, error);
}

static tw_status read_bucket(void *context, const result_row *row, bool *more, tw_error *error)
{
    bucket_info *bucket = BUFFER_PUSH(context, bucket_info);
    if (!bucket) {
        return fail_memory(error);
    }
    slice name = sql_column(row, 0);
    snprintf(bucket->name, sizeof bucket->name, "%.*s", SLICE_ARG(name));
    bucket->id = sql_number(row, 1);
    bucket->created_ns = sql_number(row, 2);
    return TW_OK;
}

tw_status catalog_buckets(catalog *c, buffer *buckets, tw_error *error)
{
    return sql_run(c, BUCKETS, (arguments){0}, read_bucket, buckets, error);
}

/* Every change to a row ends here, so none can pass the stamps by. */
static tw_status note_change(catalog *c, query q, arguments given, tw_error *error)
{
    sql_record(c, q, given);
    return c->changed ? stamps_note(c, given.number, given.strings[0], error) : TW_OK;
}

static tw_status change_row(catalog *c, query q, arguments given, tw_error *error)
{
    TRY(sql_run(c, q, given, NULL, NULL, error));
    return note_change(c, q, given, error);
}

tw_status catalog_put(catalog *c, int64_t bucket, slice key, slice record, tw_error *error)
{
    return change_row(c, PUT, (arguments){bucket, {key, record}}, error);
}

tw_status catalog_insert(catalog *c, int64_t bucket, slice key, slice record, bool *added,
                         tw_error *error)
{
    arguments given = {bucket, {key, record}};
    TRY(sql_run(c, INSERT, given, NULL, NULL, error));
    *added = c->changed;
    return note_change(c, PUT, given, error);
}

tw_status catalog_replace(catalog *c, int64_t bucket, slice key, slice record, slice expected,
                          tw_error *error)
{
    return change_row(c, REPLACE, (arguments){bucket, {key, expected, record}}, error);
}

tw_status catalog_delete(catalog *c, int64_t bucket, slice key, slice expected, tw_error *error)
{
    return change_row(c, DELETE, (arguments){bucket, {key, expected}}, error);
}

key_range key_range_of(slice prefix, bool exact, int64_t limit, char *end)
{
    INVARIANT(prefix.size <= ROW_KEY_MAX_BYTES);
    /* Neither byte occurs in a key. */
    memcpy(end, prefix.data, prefix.size);
    end[prefix.size] = exact ? '\0' : '\xff';
    return (key_range){prefix, {end, prefix.size + 1}, limit};
}

typedef struct scan {
    catalog_rows found;
    int64_t limit;
    size_t key_max_bytes;
} scan;

void rows_add(catalog_rows *found, slice key, slice record)
{
    found->last_at = found->data.size;
    buffer_put_slice(&found->data, key);
    buffer_put_slice(&found->data, record);
    found->count++;
}

static tw_status read_row(void *context, const result_row *row, bool *more, tw_error *error)
{
    scan *s = context;
    slice key = sql_column(row, 0);
    rows_add(&s->found, (slice){key.data, MIN(key.size, s->key_max_bytes)}, sql_column(row, 1));
    *more = s->found.count < s->limit;
    return s->found.data.failed ? fail_memory(error) : TW_OK;
}

tw_status tables_scan(catalog *c, int64_t bucket, key_range range, catalog_rows *found,
                      tw_error *error)
{
    scan s = {{.data = found->data},
              range.limit,
              bucket >> AREA_SHIFT ? ROW_KEY_MAX_BYTES : KEY_MAX_BYTES};
    buffer_clear(&s.found.data);
    arguments given = {bucket, {range.first, range.end}, range.limit};
    tw_status status = sql_run(c, SCAN, given, read_row, &s, error);
    *found = s.found;
    return status;
}

static tw_status decode_row(slice key, slice record, object *o, tw_error *error)
{
    if (!object_decode(key, record, o)) {
        return fail(error, TW_CORRUPT,
                    "the catalog's row for the key %.*s is damaged; " REPAIR_ADVICE,
                    SLICE_ARG(key));
    }
    return TW_OK;
}

tw_status rows_next(cursor *from, object *o, tw_error *error)
{
    slice key = cursor_slice(from);
    return decode_row(key, cursor_slice(from), o, error);
}

tw_status rows_visit(const catalog_rows *found, object_fn *visit, void *context, tw_error *error)
{
    for (cursor c = {buffer_slice(&found->data), false}; c.rest.size > 0;) {
        object o;
        TRY(rows_next(&c, &o, error));
        TRY(visit(context, &o, error));
    }
    return TW_OK;
}

slice rows_last_key(const catalog_rows *found)
{
    return cursor_slice(&(cursor){slice_from(buffer_slice(&found->data), found->last_at), false});
}

static tw_status read_record(void *context, const result_row *row, bool *more, tw_error *error)
{
    buffer *record = context;
    /* The first byte marks that there is a row, however damaged. */
    buffer_add_byte(record, 0);
    buffer_add(record, sql_column(row, 0));
    *more = false;
    return record->failed ? fail_memory(error) : TW_OK;
}

tw_status tables_find(catalog *c, int64_t bucket, slice key, found_row *row, tw_error *error)
{
    buffer_clear(&row->data);
    row->found = false;
    TRY(sql_run(c, GET, (arguments){bucket, {key}}, read_record, &row->data, error));
    row->found = row->data.size > 0;
    slice record = slice_from(buffer_slice(&row->data), row->found);
    tw_status status = row->found ? decode_row(key, record, &row->object, error) : TW_OK;
    c->damaged |= status != TW_OK;
    return status;
}

bool tables_want_notice(const catalog *c)
{
    return c->db == NULL;
}

tw_status tables_expect(catalog *c, int64_t bucket, slice key, tw_error *error)
{
    return sql_run(c, EXPECT, (arguments){bucket, {key}}, NULL, NULL, error);
}

tw_status tables_hold(catalog *c, int64_t bucket, tw_error *error)
{
    return sql_run(c, HOLD, (arguments){.number = bucket}, NULL, NULL, error);
}

typedef struct tally {
    bucket_totals *totals;
    bool *kept;
} tally;

static tw_status read_tally(void *context, const result_row *row, bool *more, tw_error *error)
{
    const tally *t = context;
    cursor_copy(&(cursor){sql_column(row, 0), false}, t->totals, sizeof *t->totals);
    *t->kept = true;
    return TW_OK;
}

tw_status tables_totals(catalog *c, int64_t bucket, bool update, bucket_totals *totals, bool *kept,
                        tw_error *error)
{
    *kept = false;
    arguments given = {bucket, {{(const char *)totals, update ? sizeof *totals : 0}}};
    return sql_run(c, TOTALS, given, read_tally, &(tally){totals, kept}, error);
}

tw_status tables_keep_quota(catalog *c, int64_t bucket, uint64_t quota, tw_error *error)
{
    arguments given = {bucket, .value = (int64_t)MIN(quota, INT64_MAX)};
    return sql_run(c, QUOTA, given, NULL, NULL, error);
}

buffer *tables_scratch(catalog *c)
{
    return &c->record;
}

tw_status catalog_add_segment(catalog *c, uint32_t *id, tw_error *error)
{
    TRY(sql_change(c, ADD_SEGMENT, (arguments){.number = *id}, error));
    int64_t added = sqlite3_last_insert_rowid(c->db);
    if (added >= UINT32_MAX) {
        return fail(error, TW_NO_SPACE, "%s: the store has used up its segment ids", c->path);
    }
    *id = (uint32_t)added;
    return TW_OK;
}

tw_status catalog_drop_segment(catalog *c, uint32_t id, tw_error *error)
{
    return sql_change(c, DROP_SEGMENT, (arguments){.number = id}, error);
}

tw_status catalog_skip_segment_ids(catalog *c, uint32_t last_seen, tw_error *error)
{
    uint64_t gap = SKIPPED_IDS_MIN + mix64((uint64_t)clock_ns(CLOCK_REALTIME)) % SKIPPED_IDS_SPREAD;
    /* Never more than half of the ids that are left. SQLite remembers the largest that it saw. */
    uint32_t id = last_seen + 1 + (uint32_t)MIN(gap, (UINT32_MAX - last_seen) / 2);
    TRY(catalog_add_segment(c, &id, error));
    return catalog_drop_segment(c, id, error);
}

static tw_status read_segment(void *context, const result_row *row, bool *more, tw_error *error)
{
    uint32_t id = (uint32_t)sql_number(row, 0);
    buffer_append(context, &id, sizeof id);
    return ((buffer *)context)->failed ? fail_memory(error) : TW_OK;
}

tw_status catalog_segments(catalog *c, buffer *ids, tw_error *error)
{
    return sql_run(c, SEGMENTS, (arguments){0}, read_segment, ids, error);
}
