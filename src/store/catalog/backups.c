#include "store/catalog/backups.h"

#include "base/clock.h"
#include "store/catalog/ledger.h"
#include "store/catalog/system.h"

#include <inttypes.h>
#include <stdio.h>

#define SELF_KEY "backup/self"
#define TARGETS_PREFIX "backup/to/"
#define ORIGIN_KEY "backup/from"
#define FORGET_NS ((uint64_t)BACKUP_FORGET_DAYS * 86400 * NS_PER_S)

static slice target_key(char key[SYSTEM_KEY_BYTES], const backup_origin *origin)
{
    snprintf(key, SYSTEM_KEY_BYTES, TARGETS_PREFIX "%016" PRIx64, origin->id);
    return slice_of(key);
}

tw_status backups_get_origin(catalog *c, backup_origin *origin, tw_error *error)
{
    return system_get_numbers(c, slice_of(ORIGIN_KEY), origin, sizeof *origin, NULL, error);
}

static tw_status delete_row(void *c, const object *row, tw_error *error)
{
    return system_delete(c, row->key, error);
}

tw_status backups_set_origin(catalog *c, const backup_origin *origin, tw_error *error)
{
    TRY(system_visit(c, slice_of(TARGETS_PREFIX), delete_row, c, error));
    return system_put_numbers(c, slice_of(ORIGIN_KEY), origin, sizeof *origin, error);
}

tw_status backups_forget_origin(catalog *c, tw_error *error)
{
    return system_delete(c, slice_of(ORIGIN_KEY), error);
}

static tw_status track_buckets(catalog *c, uint64_t generation, tw_error *error)
{
    buffer all = {0};
    tw_status status = catalog_buckets(c, &all, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(all, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(all, bucket_info)[i];
        ledger *l = NULL;
        if (strcmp(bucket->name, SYSTEM_BUCKET) != 0) {
            status = ledger_open(c, bucket, &l, error);
        }
        if (status == TW_OK && l) {
            l->rules.generation = generation;
            status = ledger_save_rules(c, error);
        }
    }
    buffer_free(&all);
    return status;
}

tw_status backups_begin(catalog *c, backup_origin *origin, bool *is_ours, tw_error *error)
{
    char text[SYSTEM_KEY_BYTES];
    slice key = target_key(text, origin);
    backup_self self;
    backup_target target;
    TRY(system_get_numbers(c, slice_of(SELF_KEY), &self, sizeof self, NULL, error));
    TRY(system_get_numbers(c, key, &target, sizeof target, NULL, error));
    *is_ours = origin->source_id == 0 || origin->source_id == self.id;
    if (!*is_ours) {
        return TW_OK;
    }
    self.generation = MAX(self.generation + 1, (uint64_t)clock_ns(CLOCK_REALTIME));
    self.id = self.id ? self.id : mix64(self.generation) | 1;
    /* A kill between the two stores' commits leaves the backup one run ahead. Any other difference
     * means that one of them has been set back. */
    bool agree = origin->done == target.done || origin->done == target.begun;
    target.done = origin->done = agree ? origin->done : 0;
    target.needed = target.needed ? target.needed : self.generation;
    target.begun = origin->begun = self.generation;
    origin->source_id = self.id;
    TRY(system_put_numbers(c, slice_of(SELF_KEY), &self, sizeof self, error));
    TRY(system_put_numbers(c, key, &target, sizeof target, error));
    return track_buckets(c, self.generation, error);
}

tw_status backups_is_remembered(catalog *c, const backup_origin *origin, bool *remembered,
                                tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    backup_target target;
    TRY(system_get_numbers(c, target_key(key, origin), &target, sizeof target, NULL, error));
    *remembered = target.begun == origin->begun;
    return TW_OK;
}

typedef struct survey {
    catalog *catalog;
    uint64_t now;
    uint64_t *needed;
} survey;

static tw_status survey_target(void *context, const object *row, tw_error *error)
{
    const survey *s = context;
    backup_target target;
    system_decode_numbers(row, &target, sizeof target);
    if (target.begun + FORGET_NS < s->now) {
        return system_delete(s->catalog, row->key, error);
    }
    *s->needed = MIN(*s->needed, target.needed);
    return TW_OK;
}

tw_status backups_finish(catalog *c, const backup_origin *origin, uint64_t *needed, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    bool remembered = false;
    *needed = 0;
    TRY(backups_is_remembered(c, origin, &remembered, error));
    if (!remembered) {
        return TW_OK;
    }
    backup_target target = {origin->begun, origin->begun, origin->begun};
    TRY(system_put_numbers(c, target_key(key, origin), &target, sizeof target, error));
    *needed = origin->begun;
    return system_visit(c, slice_of(TARGETS_PREFIX), survey_target,
                        &(survey){c, origin->begun, needed}, error);
}

tw_status backups_forget_stale(catalog *c, bool *any, tw_error *error)
{
    uint64_t needed = UINT64_MAX;
    TRY(system_visit(c, slice_of(TARGETS_PREFIX), survey_target,
                     &(survey){c, (uint64_t)clock_ns(CLOCK_REALTIME), &needed}, error));
    *any = needed != UINT64_MAX;
    return TW_OK;
}
