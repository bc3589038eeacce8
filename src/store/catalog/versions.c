#include "store/catalog/versions.h"

#include "base/clock.h"
#include "base/text.h"
#include "store/catalog/walk.h"

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

#define NULL_ID "null"

slice version_id_format(const lifetime *life, char text[VERSION_ID_BYTES])
{
    if (!(life->flags & LIFE_HAS_ID)) {
        return slice_of(NULL_ID);
    }
    snprintf(text, VERSION_ID_BYTES, "%016" PRIx64, life->version);
    return slice_of(text);
}

bool version_id_parse(slice text, lifetime *id)
{
    uint64_t digits = 0;
    bool is_number = hex_decode(text, &digits, sizeof digits);
    *id = is_number ? (lifetime){.version = be64toh(digits), .flags = LIFE_HAS_ID} : (lifetime){0};
    return is_number || slice_is(text, NULL_ID);
}

slice version_key(char to[ROW_KEY_MAX_BYTES + 1], slice key, uint64_t number)
{
    return retired_key(to, key, ~number);
}

/* ---- Finding ---- */

static bool has_id(const lifetime *life, const lifetime *id)
{
    return (life->flags & LIFE_HAS_ID) == (id->flags & LIFE_HAS_ID) &&
           (!(id->flags & LIFE_HAS_ID) || life->version == id->version);
}

/* Finds the newest in AREA_VERSIONS; with `id`, the newest that has it. */
static tw_status search(catalog *c, const bucket_info *bucket, slice key, const lifetime *id,
                        found_row *row, tw_error *error)
{
    row_walk w;
    walk_start_at(&w, c, area_id(bucket->id, AREA_VERSIONS), key, true);
    tw_status status = walk_next(&w, error);
    while (status == TW_OK && w.row && id && !has_id(&w.row->facts.life, id)) {
        status = walk_next(&w, error);
    }
    /* The row takes over the page that it points into. */
    buffer_free(&row->data);
    *row = (found_row){w.page.data, .found = w.row != NULL};
    if (w.row) {
        row->object = *w.row;
        row->object.key = key;
    }
    return status;
}

tw_status versions_find_retired(catalog *c, const bucket_info *bucket, slice key, found_row *row,
                                tw_error *error)
{
    return search(c, bucket, key, NULL, row, error);
}

static tw_status find_by_number(catalog *c, const bucket_info *bucket, slice key, uint64_t number,
                                found_row *row, tw_error *error)
{
    char text[ROW_KEY_MAX_BYTES + 1];
    tw_status status = tables_find(c, area_id(bucket->id, AREA_VERSIONS),
                                   version_key(text, key, number), row, error);
    row->object.key = key;
    return status;
}

tw_status versions_find(catalog *c, const bucket_info *bucket, slice key, lifetime id, object *o,
                        bool *found, tw_error *error)
{
    TRY(catalog_find(c, bucket->id, key, o, found, error));
    *found = *found && has_id(&o->facts.life, &id);
    if (*found || id_is_snapshot(bucket->id)) {
        return TW_OK;
    }
    buffer *kept = tables_scratch(c);
    found_row row = {*kept};
    tw_status status = id.flags & LIFE_HAS_ID
                           ? find_by_number(c, bucket, key, id.version, &row, error)
                           : search(c, bucket, key, &id, &row, error);
    *kept = row.data;
    *o = row.object;
    *found = status == TW_OK && row.found && has_id(&o->facts.life, &id);
    return status;
}

/* ---- Rows of AREA_VERSIONS ---- */

static tw_status put_retired(catalog *c, ledger *l, const object *o, tw_error *error)
{
    char key[ROW_KEY_MAX_BYTES + 1];
    object_facts facts = o->facts;
    facts.life =
        (lifetime){.version = facts.life.version, .flags = facts.life.flags | LIFE_RETIRED};
    TRY(catalog_put_object(c, area_id(l->bucket.id, AREA_VERSIONS),
                           version_key(key, o->key, facts.life.version), o->extents, &facts,
                           error));
    return ledger_note_changed(c, o->key, error);
}

static tw_status add_retired(catalog *c, ledger *l, const object *o, tw_error *error)
{
    l->totals.versions++;
    l->totals.version_bytes += o->size;
    l->unsaved = true;
    TRY(ledger_note_shared(c, o->extents, error));
    return put_retired(c, l, o, error);
}

static tw_status drop_retired(catalog *c, ledger *l, const object *o, tw_error *error)
{
    char key[ROW_KEY_MAX_BYTES + 1];
    l->totals.versions--;
    l->totals.version_bytes -= o->size;
    l->unsaved = true;
    TRY(catalog_delete(c, area_id(l->bucket.id, AREA_VERSIONS),
                       version_key(key, o->key, o->facts.life.version), (slice){0}, error));
    return ledger_note_changed(c, o->key, error);
}

/* ---- Changes ---- */

/* Makes way for a new version of the key, and gives its lifetime. The current row is kept as a
 * version if it must be, and is then the caller's to replace or delete. */
static tw_status make_way(catalog *c, ledger *l, slice key, found_row *row, lifetime *made,
                          tw_error *error)
{
    bool enabled = l->rules.versioning == VERSIONING_ENABLED;
    const lifetime *life = &row->object.facts.life;
    *made = (lifetime){.version = (uint64_t)clock_ns(CLOCK_REALTIME),
                       .flags = enabled ? LIFE_HAS_ID : 0};
    TRY(current_find(c, &l->bucket, key, row, error));
    if (!row->found) {
        TRY(search(c, &l->bucket, key, NULL, row, error));
    } else if (enabled || (life->flags & LIFE_HAS_ID)) {
        TRY(add_retired(c, l, &row->object, error));
    } else {
        /* The null version is the current one, so there is no other to look for. */
        made->version = MAX(made->version, life->version + 1);
        return TW_OK;
    }
    made->version = MAX(made->version, row->found ? life->version + 1 : 0);
    if (enabled) {
        return TW_OK;
    }
    TRY(search(c, &l->bucket, key, made, row, error));
    return row->found ? drop_retired(c, l, &row->object, error) : TW_OK;
}

static tw_status begin_version(catalog *c, const bucket_info *bucket, slice key, ledger **l,
                               lifetime *made, tw_error *error)
{
    *made = (lifetime){0};
    TRY(ledger_open(c, bucket, l, error));
    if ((*l)->rules.versioning == VERSIONING_NEVER) {
        return TW_OK;
    }
    found_row row = {0};
    tw_status status = make_way(c, *l, key, &row, made, error);
    buffer_free(&row.data);
    return status;
}

tw_status versions_put(catalog *c, const bucket_info *bucket, const object *o, lifetime *made,
                       tw_error *error)
{
    ledger *l = NULL;
    TRY(begin_version(c, bucket, o->key, &l, made, error));
    if (lifetime_equal(made, &o->facts.life)) {
        return current_put(c, bucket, o, error);
    }
    object version = *o;
    version.record = (slice){0};
    version.facts.life = *made;
    return current_put(c, bucket, &version, error);
}

tw_status versions_delete(catalog *c, const bucket_info *bucket, slice key, lifetime *made,
                          tw_error *error)
{
    ledger *l = NULL;
    TRY(begin_version(c, bucket, key, &l, made, error));
    TRY(current_delete(c, bucket, key, error));
    if (l->rules.versioning == VERSIONING_NEVER) {
        return TW_OK;
    }
    made->flags |= LIFE_MARKER;
    object marker = {key, .extents = extents_none(),
                     .facts = {.modified_ns = (int64_t)made->version, .life = *made}};
    return add_retired(c, l, &marker, error);
}

static tw_status remove_and_promote(catalog *c, ledger *l, slice key, lifetime life, found_row *row,
                                    tw_error *error)
{
    if (life.flags & LIFE_RETIRED) {
        TRY(find_by_number(c, &l->bucket, key, life.version, row, error));
        if (row->found) {
            TRY(drop_retired(c, l, &row->object, error));
        }
        TRY(tables_find(c, l->bucket.id, key, row, error));
        if (row->found) {
            return TW_OK;
        }
    } else {
        TRY(current_delete(c, &l->bucket, key, error));
    }
    TRY(search(c, &l->bucket, key, NULL, row, error));
    if (!row->found || (row->object.facts.life.flags & LIFE_MARKER)) {
        return TW_OK;
    }
    TRY(drop_retired(c, l, &row->object, error));
    TRY(ledger_note_shared(c, row->object.extents, error));
    return current_put(c, &l->bucket, &row->object, error);
}

tw_status versions_remove(catalog *c, const bucket_info *bucket, slice key, lifetime life,
                          tw_error *error)
{
    ledger *l = NULL;
    TRY(ledger_open(c, bucket, &l, error));
    found_row row = {0};
    tw_status status = remove_and_promote(c, l, key, life, &row, error);
    buffer_free(&row.data);
    return status;
}

tw_status versions_amend(catalog *c, const bucket_info *bucket, const object *o, tw_error *error)
{
    ledger *l = NULL;
    TRY(ledger_open(c, bucket, &l, error));
    return o->facts.life.flags & LIFE_RETIRED ? put_retired(c, l, o, error)
                                              : current_put(c, bucket, o, error);
}

/* The size of the object whose bytes a write of this key frees, or 0. */
static tw_status find_replaced_size(catalog *c, const ledger *l, slice key, uint64_t *size,
                                    tw_error *error)
{
    *size = 0;
    if (l->rules.versioning == VERSIONING_ENABLED) {
        return TW_OK;
    }
    found_row old = {0};
    tw_status status = current_find(c, &l->bucket, key, &old, error);
    if (status == TW_OK && old.found && !(old.object.facts.life.flags & LIFE_HAS_ID)) {
        *size = old.object.size;
    }
    buffer_free(&old.data);
    return status;
}

tw_status versions_fit_quota(catalog *c, const bucket_info *bucket, slice key, uint64_t size,
                             bool *fits, tw_error *error)
{
    ledger *l = NULL;
    TRY(ledger_open(c, bucket, &l, error));
    *fits = l->rules.quota == 0 || size == 0;
    if (*fits) {
        return TW_OK;
    }
    uint64_t after = l->totals.bytes + l->totals.version_bytes + size;
    uint64_t freed = 0;
    if (after > l->rules.quota) {
        TRY(find_replaced_size(c, l, key, &freed, error));
    }
    *fits = size <= freed || after - freed <= l->rules.quota;
    if (*fits && size > freed) {
        TRY(tables_keep_quota(c, bucket->id, l->rules.quota, error));
    }
    return TW_OK;
}
