#include "store/catalog/ledger.h"

#include "base/invariant.h"
#include "base/text.h"
#include "store/catalog/stamps.h"
#include "store/catalog/system.h"
#include "store/catalog/walk.h"

#include <inttypes.h>
#include <stdio.h>

/* ---- Rules and totals ---- */

tw_status ledger_read_rules(catalog *c, const bucket_info *bucket, bucket_rules *rules,
                            tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    return system_get_numbers(c, setting_key(key, bucket, RULES_SETTING), rules, sizeof *rules,
                              NULL, error);
}

static tw_status count_row(void *context, const object *o, tw_error *error)
{
    bucket_totals *totals = context;
    bool is_version = o->facts.life.flags & LIFE_RETIRED;
    *(is_version ? &totals->versions : &totals->objects) += 1;
    *(is_version ? &totals->version_bytes : &totals->bytes) += o->size;
    return TW_OK;
}

static tw_status find_or_count(catalog *c, const bucket_info *bucket, bucket_totals *totals,
                               bool *found, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    TRY(tables_totals(c, bucket->id, false, totals, found, error));
    if (*found) {
        return TW_OK;
    }
    TRY(system_get_numbers(c, setting_key(key, bucket, TOTALS_SETTING), totals, sizeof *totals,
                           found, error));
    if (*found) {
        return TW_OK;
    }
    slice all = slice_of("");
    TRY(walk_visit(c, bucket->id, all, false, count_row, totals, error));
    return walk_visit(c, area_id(bucket->id, AREA_VERSIONS), all, false, count_row, totals, error);
}

tw_status ledger_read_totals(catalog *c, slice name, const bucket_info *bucket,
                             bucket_totals *totals, tw_error *error)
{
    if (!id_is_snapshot(bucket->id)) {
        return find_or_count(c, bucket, totals, &(bool){false}, error);
    }
    char key[SYSTEM_KEY_BYTES];
    snapshot_facts facts;
    TRY(system_get_numbers(c, snapshot_key(key, bucket, snapshot_of_bucket(name)), &facts,
                           sizeof facts, NULL, error));
    *totals = (bucket_totals){facts.objects, facts.bytes};
    return TW_OK;
}

tw_status ledger_open(catalog *c, const bucket_info *bucket, ledger **opened, tw_error *error)
{
    ledger *l = *opened = catalog_ledger(c);
    INVARIANT(bucket->id != 0 && bucket->id == area_id(bucket->id, AREA_CURRENT));
    if (l->bucket.id == bucket->id) {
        return TW_OK;
    }
    bool found = false;
    TRY(ledger_close(c, error));
    TRY(ledger_read_rules(c, bucket, &l->rules, error));
    TRY(find_or_count(c, bucket, &l->totals, &found, error));
    l->bucket = *bucket;
    l->unsaved = !found && l->totals.objects + l->totals.versions > 0;
    /* A bucket from before totals is from before stamps too. */
    return l->unsaved ? stamps_note(c, bucket->id, slice_of(""), error) : TW_OK;
}

tw_status ledger_save_rules(catalog *c, tw_error *error)
{
    const ledger *l = catalog_ledger(c);
    char key[SYSTEM_KEY_BYTES];
    return system_put_numbers(c, setting_key(key, &l->bucket, RULES_SETTING), &l->rules,
                              sizeof l->rules, error);
}

tw_status ledger_close(catalog *c, tw_error *error)
{
    ledger *l = catalog_ledger(c);
    char key[SYSTEM_KEY_BYTES];
    bool kept = false;
    if (l->unsaved) {
        TRY(tables_totals(c, l->bucket.id, true, &l->totals, &kept, error));
    }
    if (l->unsaved && !kept) {
        TRY(system_put_numbers(c, setting_key(key, &l->bucket, TOTALS_SETTING), &l->totals,
                               sizeof l->totals, error));
    }
    l->unsaved = false;
    l->bucket.id = 0;
    return TW_OK;
}

bool ledger_is_totals_key(slice key)
{
    if (!text_skip(&key, SETTINGS_PREFIX)) {
        return false;
    }
    text_cut(&key, '/');
    text_cut(&key, '/');
    return slice_is(key, TOTALS_SETTING);
}

tw_status ledger_note_changed(catalog *c, slice key, tw_error *error)
{
    const ledger *l = catalog_ledger(c);
    if (l->rules.generation == 0) {
        return TW_OK;
    }
    return catalog_put_object(c, area_id(l->bucket.id, AREA_CHANGED), key, extents_none(),
                              &(object_facts){.origin = l->rules.generation}, error);
}

/* ---- Shared segments ---- */

static slice shares_key(char key[SYSTEM_KEY_BYTES], uint32_t segment)
{
    snprintf(key, SYSTEM_KEY_BYTES, "shared/%010" PRIu32, segment);
    return slice_of(key);
}

tw_status ledger_shares(catalog *c, uint32_t segment, uint64_t *count, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    return system_get_numbers(c, shares_key(key, segment), count, sizeof *count, NULL, error);
}

tw_status ledger_note_shared(catalog *c, slice extents, tw_error *error)
{
    ledger *l = catalog_ledger(c);
    for (extent e; extent_next(&extents, &e);) {
        uint32_t *noted = &l->shared[e.segment % LEDGER_SEGMENTS];
        if (e.segment == 0 || *noted == e.segment) {
            continue;
        }
        char key[SYSTEM_KEY_BYTES];
        uint64_t count = 0;
        TRY(ledger_shares(c, e.segment, &count, error));
        count++;
        TRY(system_put_numbers(c, shares_key(key, e.segment), &count, sizeof count, error));
        *noted = e.segment;
    }
    return TW_OK;
}

tw_status ledger_forget_shares(catalog *c, uint32_t segment, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    return system_delete(c, shares_key(key, segment), error);
}
