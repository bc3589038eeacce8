#include "store/catalog/quarantine.h"

#include "base/text.h"
#include "s3/protocol/checksum.h"
#include "store/catalog/lifetimes.h"
#include "store/catalog/system.h"

#include <inttypes.h>
#include <stdio.h>

#define QUARANTINE_VERSION 1
#define MOVES_KEY QUARANTINE_PREFIX "moves"
#define SHA256_BYTES 32
#define ROW_KEY_BYTES 192

/* A key may be as long as a row's key can be, so the row is named by its hash. */
static tw_status object_row_key(url name, char key[ROW_KEY_BYTES], tw_error *error)
{
    checksum hash;
    if (!checksum_of(CHECKSUM_SHA256, name.key, &hash)) {
        return fail(error, TW_UNSUPPORTED, "OpenSSL offers no SHA-256");
    }
    char digits[2 * SHA256_BYTES + 1] = "";
    hex_encode(hash.bytes, SHA256_BYTES, digits);
    snprintf(key, ROW_KEY_BYTES, QUARANTINE_OBJECTS "%.*s/%s", SLICE_ARG(name.bucket), digits);
    return TW_OK;
}

static slice segment_row_key(uint32_t id, char key[ROW_KEY_BYTES])
{
    snprintf(key, ROW_KEY_BYTES, QUARANTINE_SEGMENTS "%010" PRIu32, id);
    return slice_of(key);
}

tw_status quarantine_decode(const object *row, quarantined *q, tw_error *error)
{
    cursor from = {row->facts.metadata, false};
    uint64_t version = cursor_varint(&from);
    q->name.bucket = cursor_slice(&from);
    cursor_copy(&from, &q->bucket_created_ns, sizeof q->bucket_created_ns);
    q->name.key = cursor_slice(&from);
    q->metadata = cursor_slice(&from);
    if (version != QUARANTINE_VERSION || from.failed) {
        return fail(error, TW_UNSUPPORTED,
                    "a newer Tensorwell put an object in quarantine; upgrade Tensorwell");
    }
    return TW_OK;
}

static tw_status put(catalog *c, url name, slice extents, const object_facts *facts,
                     tw_error *error)
{
    bucket_info bucket;
    TRY(catalog_ensure_bucket(c, name.bucket, &bucket, error));
    if (slice_is(name.bucket, SYSTEM_BUCKET)) {
        return catalog_put_object(c, bucket.id, name.key, extents, facts, error);
    }
    object o = {name.key, .extents = extents, .size = extents_size(extents), .facts = *facts};
    return current_put(c, &bucket, &o, error);
}

/* Deletes a row if it still holds the record. */
static tw_status take(catalog *c, url name, slice record, bool *taken, tw_error *error)
{
    object now;
    TRY(catalog_find_url(c, name, &now, taken, error));
    *taken = *taken && slice_equal(now.record, record);
    if (!*taken) {
        return TW_OK;
    }
    bucket_info bucket;
    TRY(catalog_bucket(c, name.bucket, &bucket, error));
    if (slice_is(name.bucket, SYSTEM_BUCKET)) {
        return catalog_delete(c, bucket.id, name.key, record, error);
    }
    return current_delete(c, &bucket, name.key, error);
}

/* ---- Rows that hold a number, as their origin ---- */

static tw_status put_number(catalog *c, slice key, uint32_t segment, uint64_t number,
                            tw_error *error)
{
    buffer anchor = {0};
    extent_encode(&anchor, &(extent){.segment = segment});
    tw_status status = anchor.failed ? fail_memory(error)
                                     : put(c, system_row(key), buffer_slice(&anchor),
                                           &(object_facts){.origin = number}, error);
    buffer_free(&anchor);
    return status;
}

/* Leaves `*number` as it is if there is no row. */
static tw_status get_number(catalog *c, slice key, uint64_t *number, tw_error *error)
{
    object row;
    bool found = false;
    TRY(catalog_find_url(c, system_row(key), &row, &found, error));
    if (found) {
        *number = row.facts.origin;
    }
    return TW_OK;
}

static tw_status count_move(catalog *c, tw_error *error)
{
    uint64_t count = 0;
    TRY(quarantine_moves(c, &count, error));
    return put_number(c, slice_of(MOVES_KEY), 0, count + 1, error);
}

tw_status quarantine_moves(catalog *c, uint64_t *count, tw_error *error)
{
    *count = 0;
    return get_number(c, slice_of(MOVES_KEY), count, error);
}

tw_status quarantine_add_segment(catalog *c, uint32_t id, uint64_t file_bytes, tw_error *error)
{
    char key[ROW_KEY_BYTES];
    return put_number(c, segment_row_key(id, key), id, file_bytes, error);
}

tw_status quarantine_segment_bytes(catalog *c, uint32_t id, uint64_t *file_bytes, tw_error *error)
{
    char key[ROW_KEY_BYTES];
    return get_number(c, segment_row_key(id, key), file_bytes, error);
}

/* ---- Objects ---- */

typedef struct upload_search {
    slice id;
    bool found;
} upload_search;

static tw_status match_upload(void *context, const object *upload, tw_error *error)
{
    upload_search *search = context;
    search->found |= slice_ends_with(upload->key, search->id);
    return TW_OK;
}

/* The key of a part is part/ID/NNNNN, and that of its upload ends in the ID. */
static tw_status has_upload(catalog *c, slice part_key, bool *found, tw_error *error)
{
    upload_search search = {slice_from(part_key, strlen("part/"))};
    search.id.size -= strlen("/NNNNN");
    tw_status status = system_visit(c, slice_of(UPLOADS_PREFIX), match_upload, &search, error);
    *found = search.found;
    return status;
}

static tw_status is_obsolete(catalog *c, const quarantined *q, bool *obsolete, tw_error *error)
{
    bucket_info bucket;
    object newer;
    bool rewritten = false;
    bool wanted = true;
    TRY(catalog_look_for_bucket(c, q->name.bucket, &bucket, error));
    TRY(catalog_find(c, bucket.id, q->name.key, &newer, &rewritten, error));
    if (slice_is(q->name.bucket, SYSTEM_BUCKET)) {
        TRY(has_upload(c, q->name.key, &wanted, error));
    }
    *obsolete = rewritten || !wanted || bucket.id == 0 || bucket.created_ns != q->bucket_created_ns;
    return TW_OK;
}

tw_status quarantine_add(catalog *c, url name, const object *o, bool *moved, tw_error *error)
{
    TRY(take(c, name, o->record, moved, error));
    if (!*moved) {
        return TW_OK;
    }
    bucket_info bucket;
    char key[ROW_KEY_BYTES];
    TRY(catalog_bucket(c, name.bucket, &bucket, error));
    TRY(object_row_key(name, key, error));
    TRY(count_move(c, error));
    buffer metadata = {0};
    buffer_put_varint(&metadata, QUARANTINE_VERSION);
    buffer_put_slice(&metadata, name.bucket);
    buffer_append(&metadata, &bucket.created_ns, sizeof bucket.created_ns);
    buffer_put_slice(&metadata, name.key);
    buffer_put_slice(&metadata, o->facts.metadata);
    object_facts facts = o->facts;
    facts.metadata = buffer_slice(&metadata);
    tw_status status = metadata.failed
                           ? fail_memory(error)
                           : put(c, system_row(slice_of(key)), o->extents, &facts, error);
    buffer_free(&metadata);
    return status;
}

tw_status quarantine_restore(catalog *c, const object *row, bool *moved, tw_error *error)
{
    quarantined q;
    bool obsolete = false;
    TRY(quarantine_decode(row, &q, error));
    TRY(is_obsolete(c, &q, &obsolete, error));
    TRY(take(c, system_row(row->key), row->record, moved, error));
    *moved = *moved && !obsolete;
    if (!*moved) {
        return TW_OK;
    }
    object_facts facts = row->facts;
    facts.metadata = q.metadata;
    TRY(count_move(c, error));
    return put(c, q.name, row->extents, &facts, error);
}

tw_status quarantine_drop(catalog *c, const object *row, bool only_obsolete, tw_error *error)
{
    bool unwanted = true;
    if (only_obsolete) {
        quarantined q;
        TRY(quarantine_decode(row, &q, error));
        TRY(is_obsolete(c, &q, &unwanted, error));
    }
    return unwanted ? take(c, system_row(row->key), row->record, &(bool){false}, error) : TW_OK;
}

tw_status quarantine_forget(catalog *c, url name, tw_error *error)
{
    bucket_info system;
    TRY(catalog_look_for_bucket(c, slice_of(SYSTEM_BUCKET), &system, error));
    if (system.id == 0) {
        return TW_OK;
    }
    char key[ROW_KEY_BYTES];
    TRY(object_row_key(name, key, error));
    return catalog_delete(c, system.id, slice_of(key), (slice){0}, error);
}

tw_status quarantine_find(catalog *c, url name, object *row, bool *found, tw_error *error)
{
    char key[ROW_KEY_BYTES];
    TRY(object_row_key(name, key, error));
    return catalog_find_url(c, system_row(slice_of(key)), row, found, error);
}

tw_status quarantine_has_objects(catalog *c, bool *any, tw_error *error)
{
    catalog_rows found = {0};
    tw_status status = system_scan(c, slice_of(QUARANTINE_OBJECTS), (slice){0}, 1, &found, error);
    *any = found.count > 0;
    buffer_free(&found.data);
    return status;
}
