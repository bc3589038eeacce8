#include "store/catalog/lifetimes.h"

#include "base/clock.h"
#include "base/numbers.h"
#include "store/catalog/replica.h"
#include "store/catalog/stamps.h"
#include "store/catalog/system.h"
#include "store/catalog/walk.h"

#include <stdio.h>
#include <stdlib.h>

/* ---- Current rows ---- */

tw_status current_find(catalog *c, const bucket_info *bucket, slice key, found_row *row,
                       tw_error *error)
{
    tw_status status = tables_find(c, bucket->id, key, row, error);
    if (status == TW_CORRUPT && row->found && catalog_generation(c) == 0) {
        row->found = false;
        return TW_OK;
    }
    return status;
}

static tw_status end_life(catalog *c, ledger *l, const object *o, tw_error *error)
{
    l->totals.objects--;
    l->totals.bytes -= o->size;
    l->unsaved = true;
    if (o->facts.life.born >= l->rules.held) {
        return TW_OK;
    }
    char key[ROW_KEY_MAX_BYTES + 1];
    object_facts facts = o->facts;
    facts.life.ended = l->rules.epoch;
    facts.life.flags |= LIFE_RETIRED;
    TRY(ledger_note_shared(c, o->extents, error));
    return catalog_put_object(c, area_id(l->bucket.id, AREA_PAST),
                              retired_key(key, o->key, facts.life.ended), o->extents, &facts,
                              error);
}

/* Ends the life of the key's row, if it has one, and leaves the row to the caller. */
static tw_status end_current(catalog *c, ledger *l, slice key, bool *had_row, tw_error *error)
{
    found_row old = {0};
    tw_status status = current_find(c, &l->bucket, key, &old, error);
    *had_row = old.data.size > 0;
    if (status == TW_OK && old.found) {
        status = end_life(c, l, &old.object, error);
    }
    buffer_free(&old.data);
    return status;
}

/* Most keys are new, and those cost one statement. */
static tw_status put_row(catalog *c, ledger *l, slice key, slice record, tw_error *error)
{
    bool added = false;
    TRY(catalog_insert(c, l->bucket.id, key, record, &added, error));
    if (!added) {
        TRY(end_current(c, l, key, &(bool){false}, error));
        TRY(catalog_put(c, l->bucket.id, key, record, error));
    }
    return ledger_note_changed(c, key, error);
}

static tw_status delete_current(catalog *c, ledger *l, slice key, tw_error *error)
{
    bool had_row = false;
    TRY(end_current(c, l, key, &had_row, error));
    if (!had_row) {
        return TW_OK;
    }
    TRY(catalog_delete(c, l->bucket.id, key, (slice){0}, error));
    return ledger_note_changed(c, key, error);
}

/* An empty record deletes. Snapshots show the same rows afterwards, with their bytes in place. */
static tw_status put_record(catalog *c, ledger *l, slice key, slice record, tw_error *error)
{
    stamps_notes(c)->keeps_history = true;
    tw_status status =
        record.size > 0 ? put_row(c, l, key, record, error) : delete_current(c, l, key, error);
    stamps_notes(c)->keeps_history = false;
    return status;
}

tw_status current_put(catalog *c, const bucket_info *bucket, const object *o, tw_error *error)
{
    ledger *l = NULL;
    TRY(ledger_open(c, bucket, &l, error));
    l->totals.objects++;
    l->totals.bytes += o->size;
    l->unsaved = true;
    lifetime life = {.born = l->rules.held ? l->rules.epoch : 0,
                     .version = o->facts.life.version,
                     .flags = o->facts.life.flags & LIFE_HAS_ID};
    if (o->record.size > 0 && lifetime_equal(&life, &o->facts.life)) {
        return put_record(c, l, o->key, o->record, error);
    }
    object_facts facts = o->facts;
    facts.life = life;
    buffer record = {0};
    object_encode(&record, o->key, o->extents, &facts);
    tw_status status =
        record.failed ? fail_memory(error) : put_record(c, l, o->key, buffer_slice(&record), error);
    buffer_free(&record);
    return status;
}

tw_status current_delete(catalog *c, const bucket_info *bucket, slice key, tw_error *error)
{
    ledger *l = NULL;
    TRY(ledger_open(c, bucket, &l, error));
    return put_record(c, l, key, (slice){0}, error);
}

/* ---- Snapshots ---- */

typedef struct snapshot_listing {
    const bucket_info *bucket;
    size_t prefix_size;
    buffer *found;
} snapshot_listing;

static tw_status add_snapshot(void *context, const object *row, tw_error *error)
{
    const snapshot_listing *listing = context;
    snapshot_info *s = BUFFER_PUSH(listing->found, snapshot_info);
    if (!s) {
        return fail_memory(error);
    }
    memcpy(s->bucket, listing->bucket->name, sizeof s->bucket);
    slice name = slice_from(row->key, listing->prefix_size);
    snprintf(s->name, sizeof s->name, "%.*s", SLICE_ARG(name));
    system_decode_numbers(row, &s->facts, sizeof s->facts);
    return TW_OK;
}

static int compare_epochs(const void *a, const void *b)
{
    return ORDER(((const snapshot_info *)a)->facts.epoch, ((const snapshot_info *)b)->facts.epoch);
}

tw_status snapshots_list(catalog *c, const bucket_info *bucket, buffer *found, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    slice prefix = snapshot_key(key, bucket, slice_of(""));
    size_t before = found->size;
    TRY(system_visit(c, prefix, add_snapshot, &(snapshot_listing){bucket, prefix.size, found},
                     error));
    if (found->size > before) {
        qsort(found->data + before, (found->size - before) / sizeof(snapshot_info),
              sizeof(snapshot_info), compare_epochs);
    }
    return TW_OK;
}

bool snapshots_show(const buffer *list, const lifetime *life)
{
    const snapshot_info *all = BUFFER_ITEMS(*list, snapshot_info);
    size_t count = BUFFER_COUNT(*list, snapshot_info);
    size_t low = 0;
    for (size_t high = count; low < high;) {
        size_t middle = (low + high) / 2;
        if (all[middle].facts.epoch < life->born) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < count && snapshot_shows(all[low].facts.epoch, life);
}

/* Gives how many snapshots there are, and sets the rule that names the newest. */
static tw_status count_snapshots(catalog *c, ledger *l, size_t *count, tw_error *error)
{
    buffer all = {0};
    tw_status status = snapshots_list(c, &l->bucket, &all, error);
    *count = BUFFER_COUNT(all, snapshot_info);
    l->rules.held = *count ? BUFFER_ITEMS(all, snapshot_info)[*count - 1].facts.epoch + 1 : 0;
    buffer_free(&all);
    return status;
}

tw_status snapshots_add(catalog *c, const bucket_info *bucket, slice name, snapshot_info *made,
                        tw_error *error)
{
    char text[SYSTEM_KEY_BYTES];
    slice key = snapshot_key(text, bucket, name);
    bool taken = false;
    TRY(system_get_numbers(c, key, &made->facts, sizeof made->facts, &taken, error));
    if (taken) {
        return fail(error, TW_INVALID,
                    "tw://%s@%.*s exists already; choose another name, or remove it first",
                    bucket->name, SLICE_ARG(name));
    }
    ledger *l = NULL;
    size_t count = 0;
    TRY(ledger_close(c, error));
    TRY(tables_hold(c, bucket->id, error));
    TRY(ledger_open(c, bucket, &l, error));
    TRY(count_snapshots(c, l, &count, error));
    if (count >= SNAPSHOTS_MAX || l->rules.epoch >= EPOCH_MAX) {
        return fail(error, TW_INVALID, "tw://%s: a bucket can have %d snapshots; remove some",
                    bucket->name, SNAPSHOTS_MAX);
    }
    memcpy(made->bucket, bucket->name, sizeof made->bucket);
    snprintf(made->name, sizeof made->name, "%.*s", SLICE_ARG(name));
    made->facts = (snapshot_facts){l->rules.epoch, (uint64_t)clock_ns(CLOCK_REALTIME),
                                   l->totals.objects, l->totals.bytes};
    l->rules.held = ++l->rules.epoch;
    TRY(system_put_numbers(c, key, &made->facts, sizeof made->facts, error));
    /* The next run of the backup would drop this snapshot, so it must see a change and refuse. */
    if (bucket_is_backup(&l->rules)) {
        TRY(ledger_note_changed(c, name, error));
    }
    return ledger_save_rules(c, error);
}

tw_status snapshots_drop(catalog *c, const bucket_info *bucket, slice name, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    ledger *l = NULL;
    TRY(ledger_open(c, bucket, &l, error));
    TRY(system_delete(c, snapshot_key(key, bucket, name), error));
    TRY(count_snapshots(c, l, &(size_t){0}, error));
    return ledger_save_rules(c, error);
}

/* ---- Buckets ---- */

typedef struct clearing {
    catalog *catalog;
    int64_t area;
} clearing;

static tw_status delete_row(void *context, const object *row, tw_error *error)
{
    const clearing *job = context;
    return catalog_delete(job->catalog, job->area, row->key, (slice){0}, error);
}

tw_status lifetimes_drop_bucket(catalog *c, slice name, bool *dropped, tw_error *error)
{
    bucket_info bucket;
    bucket_rules rules;
    TRY(ledger_close(c, error));
    TRY(tables_bucket(c, name, &bucket, error));
    *dropped = bucket.id == 0;
    if (*dropped) {
        return TW_OK;
    }
    TRY(ledger_read_rules(c, &bucket, &rules, error));
    bool has_objects = false;
    bool has_versions = false;
    TRY(walk_has_rows(c, bucket.id, &has_objects, error));
    TRY(walk_has_rows(c, area_id(bucket.id, AREA_VERSIONS), &has_versions, error));
    if (has_objects || has_versions || rules.held > 0) {
        return TW_OK;
    }
    const area leftovers[] = {AREA_PAST, AREA_CHANGED};
    for (size_t i = 0; i < COUNT_OF(leftovers); i++) {
        clearing job = {c, area_id(bucket.id, leftovers[i])};
        TRY(walk_visit(c, job.area, slice_of(""), false, delete_row, &job, error));
    }
    *dropped = true;
    return catalog_drop_bucket_if_empty(c, name, error);
}
