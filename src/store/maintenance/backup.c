/* Terms
 *
 *     source, backup   the two stores. catalog/backups.h has what they remember, and *generations*
 *     rough pass       copies a bucket a page at a time, beside any other work, with many commits
 *     last pass        reads the keys that have changed in one transaction of the source, and
 * writes them, with all settings, in one commit of the backup
 *
 * A run starts a generation, so that the source notes every key that changes from then on. A bucket
 * that the backup does not have in full gets a rough pass over all its rows. Whatever that pass
 * misses has been noted. So after the last pass, the backup is the source at the moment of that
 * pass's one transaction, and neither store's writers have had to wait.
 *
 * Most runs need only the last pass. They cost what has changed, and if they are killed, the backup
 * stays at its earlier moment. The last pass is held in memory, so a bucket with very many changes
 * gets a rough pass over those first. */
#include "store/maintenance/backup.h"

#include "base/io.h"
#include "store/catalog/ledger.h"
#include "store/catalog/system.h"
#include "store/catalog/walk.h"
#include "store/maintenance/backup_run.h"
#include "store/maintenance/compact.h"
#include "store/write/writer.h"

#define LAST_PASS_KEYS 1000000
/* A bucket that is made during a run makes it go round again. */
#define ROUNDS_MAX 100
/* The backup is compacted once this share of it has been dropped. */
#define DROPPED_PERCENT 20
#define DROPPED_MIN_BYTES (64 * MIB)

static bool is_same_bucket(const bucket_info *a, const bucket_info *b)
{
    return a->created_ns == b->created_ns && strcmp(a->name, b->name) == 0;
}

static const ready_bucket *find_ready(const backup *job, const bucket_info *bucket)
{
    for (size_t i = 0; i < BUFFER_COUNT(job->ready, ready_bucket); i++) {
        if (is_same_bucket(&BUFFER_ITEMS(job->ready, ready_bucket)[i].info, bucket)) {
            return &BUFFER_ITEMS(job->ready, ready_bucket)[i];
        }
    }
    return NULL;
}

/* ---- Buckets of the backup ---- */

static tw_status put_rules(catalog *c, const bucket_info *bucket, bucket_rules rules,
                           uint64_t generation, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    rules.generation = generation;
    return system_put_numbers(c, setting_key(key, bucket, RULES_SETTING), &rules, sizeof rules,
                              error);
}

static tw_status delete_setting(void *c, const object *row, tw_error *error)
{
    return system_delete(c, row->key, error);
}

static tw_status delete_settings(catalog *c, const bucket_info *bucket, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    return system_visit(c, settings_key(key, bucket), delete_setting, c, error);
}

/* While it is partial, it has no snapshots, which would show only some of their objects. */
static tw_status make_partial(backup *job, catalog *c, tw_error *error)
{
    const bucket_info *bucket = job->bucket;
    TRY(catalog_add_bucket(c, slice_of(bucket->name), bucket->created_ns, error));
    TRY(delete_settings(c, bucket, error));
    return put_rules(c, bucket, (bucket_rules){0}, GENERATION_PARTIAL_BACKUP, error);
}

static tw_status drop_emptied(backup *job, catalog *c, tw_error *error)
{
    TRY(delete_settings(c, job->bucket, error));
    return catalog_drop_bucket_if_empty(c, slice_of(job->bucket->name), error);
}

static tw_status clear_page(void *context, page *p, tw_error *error)
{
    backup *job = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        job->mirror.removed++;
        job->origin.dropped_bytes += o->size;
        TRY(writer_delete(job->mirror.writer, (url){p->bucket, o->key}, error));
    }
    TRY(backup_commit_staged(job, error));
    return task_check(job->mirror.task, error);
}

static tw_status visit_areas(backup *job, tw_store *store, page_fn *visit, tw_error *error)
{
    for (area a = AREA_CURRENT; a <= AREA_VERSIONS; a++) {
        char name[AREA_NAME_BYTES];
        url all = {area_name(name, job->bucket, a), slice_of("")};
        TRY(list_pages_if_any(store, all, visit, job, error));
    }
    return TW_OK;
}

static tw_status drop_bucket(backup *job, const bucket_info *bucket, tw_error *error)
{
    job->bucket = bucket;
    TRY(backup_commit(job, make_partial, error));
    TRY(visit_areas(job, job->mirror.to, clear_page, error));
    return backup_commit(job, drop_emptied, error);
}

static tw_status drop_deleted_buckets(backup *job, tw_error *error)
{
    buffer theirs = {0};
    tw_status status = store_buckets(job->mirror.to, &theirs, error);
    EACH (bucket, theirs) {
        bool wanted = strcmp(bucket->name, SYSTEM_BUCKET) == 0;
        EACH (ours, job->buckets) {
            wanted |= is_same_bucket(bucket, ours);
        }
        status = status == TW_OK && !wanted ? drop_bucket(job, bucket, error) : status;
    }
    buffer_free(&theirs);
    return status;
}

/* ---- Rough passes ---- */

static tw_status plan_page(backup *job, catalog *c, tw_error *error)
{
    const page *p = job->page;
    mirror_bucket bucket;
    TRY(mirror_look(c, slice_of(job->bucket->name), &bucket, error));
    /* The last pass notices that the bucket has gone. */
    for (size_t i = 0; bucket.info.id != 0 && i < p->count; i++) {
        slice key = key_without_suffix(p->objects[i].key);
        if (backup_wants(job, &p->objects[i], area_of_name(p->bucket)) &&
            (i == 0 || !slice_equal(key, key_without_suffix(p->objects[i - 1].key)))) {
            TRY(mirror_plan(&job->mirror, &bucket, key, error));
        }
    }
    return TW_OK;
}

static tw_status copy_page(void *context, page *p, tw_error *error)
{
    backup *job = context;
    job->page = p;
    TRY(backup_look(job, job->mirror.from, plan_page, error));
    TRY(mirror_stage(&job->mirror, backup_commit_staged, job, error));
    return backup_commit_staged(job, error);
}

static tw_status count_changed(void *context, page *p, tw_error *error)
{
    backup *job = context;
    for (size_t i = 0; i < p->count; i++) {
        job->changed_keys += backup_wants(job, &p->objects[i], AREA_CHANGED);
    }
    return task_check(job->mirror.task, error);
}

/* Leaves in `job->since` the generation from which the last pass must look. */
static tw_status catch_up(backup *job, tw_error *error)
{
    char name[AREA_NAME_BYTES];
    url changed = {area_name(name, job->bucket, AREA_CHANGED), slice_of("")};
    uint64_t before = job->changed_keys;
    job->since = job->origin.done;
    TRY(list_pages_if_any(job->mirror.from, changed, count_changed, job, error));
    if (job->changed_keys <= LAST_PASS_KEYS) {
        return TW_OK;
    }
    job->changed_keys = before;
    TRY(list_pages_if_any(job->mirror.from, changed, copy_page, job, error));
    job->since = job->origin.begun;
    return TW_OK;
}

static tw_status find_in_backup(backup *job, const char *name, bucket_info *theirs,
                                bucket_rules *rules, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(job->mirror.to, false, &c, error));
    tw_status status = catalog_look_for_bucket(c, slice_of(name), theirs, error);
    status = status == TW_OK ? ledger_read_rules(c, theirs, rules, error) : status;
    return store_end(job->mirror.to, c, status, error);
}

static tw_status make_ready(backup *job, const bucket_info *bucket, tw_error *error)
{
    bucket_info theirs;
    bucket_rules rules;
    TRY(find_in_backup(job, bucket->name, &theirs, &rules, error));
    bool has_it = theirs.id != 0 && is_same_bucket(&theirs, bucket);
    if (theirs.id != 0 && !has_it) {
        TRY(drop_bucket(job, &theirs, error));
    }
    job->bucket = bucket;
    if (has_it && job->origin.done != 0 && rules.generation != GENERATION_PARTIAL_BACKUP) {
        TRY(catch_up(job, error));
    } else {
        job->incremental = false;
        job->since = job->origin.begun;
        if (!has_it) {
            TRY(backup_commit(job, make_partial, error));
        }
        /* The keys that only the backup has come first. */
        TRY(visit_areas(job, job->mirror.to, copy_page, error));
        TRY(visit_areas(job, job->mirror.from, copy_page, error));
    }
    buffer_append(&job->ready, &(ready_bucket){*bucket, job->since}, sizeof(ready_bucket));
    return job->ready.failed ? fail_memory(error) : TW_OK;
}

/* ---- The last pass ---- */

typedef struct planning {
    backup *job;
    mirror_bucket bucket;
} planning;

static tw_status plan_changed(void *context, const object *row, tw_error *error)
{
    planning *p = context;
    return backup_wants(p->job, row, AREA_CHANGED)
               ? mirror_plan(&p->job->mirror, &p->bucket, row->key, error)
               : TW_OK;
}

static tw_status keep_setting(void *context, const object *row, tw_error *error)
{
    catalog_rows *settings = context;
    rows_add(settings, row->key, row->record);
    return settings->data.failed ? fail_memory(error) : TW_OK;
}

static tw_status plan_bucket(backup *job, catalog *c, const bucket_info *bucket, tw_error *error)
{
    char key[SYSTEM_KEY_BYTES];
    planning p = {job};
    bucket_totals totals;
    TRY(mirror_look(c, slice_of(bucket->name), &p.bucket, error));
    TRY(ledger_read_totals(c, slice_of(bucket->name), bucket, &totals, error));
    job->total_bytes += totals.bytes + totals.version_bytes;
    job->since = find_ready(job, bucket)->since;
    TRY(walk_visit(c, area_id(bucket->id, AREA_CHANGED), slice_of(""), false, plan_changed, &p,
                   error));
    return system_visit(c, settings_key(key, bucket), keep_setting, &job->settings, error);
}

static bool are_all_ready(const backup *job)
{
    EACH (bucket, job->buckets) {
        if (!find_ready(job, bucket)) {
            return false;
        }
    }
    return true;
}

/* It plans nothing if there is a bucket that is not ready. */
static tw_status plan_last(backup *job, catalog *c, tw_error *error)
{
    bool remembered = false;
    TRY(backups_is_remembered(c, &job->origin, &remembered, error));
    if (!remembered) {
        return fail_taken_over(job, error);
    }
    TRY(backup_list_buckets(c, &job->buckets, error));
    if (are_all_ready(job)) {
        EACH (bucket, job->buckets) {
            TRY(plan_bucket(job, c, bucket, error));
        }
    }
    return TW_OK;
}

static tw_status put_setting(void *c, const object *row, tw_error *error)
{
    return system_put(c, row->key, &row->facts, error);
}

static tw_status finish_in_backup(backup *job, catalog *c, tw_error *error)
{
    TRY(backup_check_untouched(job, c, error));
    EACH (bucket, job->buckets) {
        TRY(delete_settings(c, bucket, error));
    }
    TRY(rows_visit(&job->settings, put_setting, c, error));
    EACH (bucket, job->buckets) {
        bucket_rules rules;
        TRY(ledger_read_rules(c, bucket, &rules, error));
        TRY(put_rules(c, bucket, rules, GENERATION_BACKUP, error));
        /* With keys that were skipped, the source's totals do not hold here. */
        if (job->mirror.skipped.size > 0) {
            char key[SYSTEM_KEY_BYTES];
            TRY(system_delete(c, setting_key(key, bucket, TOTALS_SETTING), error));
        }
    }
    backup_origin finished = job->origin;
    finished.done = finished.begun;
    return backups_set_origin(c, &finished, error);
}

static tw_status replace_keys(void *context, const buffer *old, buffer *edited, tw_error *error)
{
    buffer_add(edited, buffer_slice(context));
    return edited->failed ? fail_memory(error) : TW_OK;
}

static tw_status copy_keys(const backup *job, tw_error *error)
{
    tw_store *from = job->mirror.from;
    tw_store *to = job->mirror.to;
    buffer text = {0};
    bool found = false;
    tw_status status = from->backend->read_keys(from, &text, &found, error);
    if (status == TW_OK && found) {
        status = to->backend->edit_keys(to, replace_keys, &text, error);
    }
    buffer_free(&text);
    return status;
}

/* ---- Ending ---- */

static tw_status finish(backup *job, tw_error *error)
{
    mirror *m = &job->mirror;
    TRY(mirror_stage(m, NULL, NULL, error));
    job->origin.dropped_bytes += m->dropped_bytes;
    bool compacts = job->origin.dropped_bytes >=
                    MAX(DROPPED_MIN_BYTES, job->total_bytes / 100 * DROPPED_PERCENT);
    job->origin.dropped_bytes = compacts ? 0 : job->origin.dropped_bytes;
    TRY(backup_commit(job, finish_in_backup, error));
    TRY(backup_end_generation(job, error));
    TRY(copy_keys(job, error));
    TRY(backup_trim_notes(job, error));
    TRY(drop_deleted_buckets(job, error));
    io_close(&job->pin_fd);
    io_close(&job->locks_fd);
    return compacts ? store_compact(m->to, DROPPED_PERCENT, &(task){.report = m->task->report},
                                    &(compact_result){0}, error)
                    : TW_OK;
}

static tw_status run(backup *job, tw_error *error)
{
    mirror *m = &job->mirror;
    TRY(backup_open(job, error));
    for (int round = 0; round < ROUNDS_MAX; round++) {
        TRY(backup_begin_generation(job, error));
        job->incremental &= job->origin.done != 0;
        EACH (bucket, job->buckets) {
            TRY(find_ready(job, bucket) ? TW_OK : make_ready(job, bucket, error));
        }
        TRY(store_sync(m->from, error));
        TRY(backup_look(job, m->from, plan_last, error));
        if (are_all_ready(job)) {
            return finish(job, error);
        }
    }
    return fail(error, TW_CHANGED, "%s: buckets are being made without a pause; run this again",
                m->from->name);
}

tw_status store_backup(tw_store *from, tw_store *to, task *t, backup_result *result,
                       tw_error *error)
{
    backup job = {
        {from, to, t, {.store = from}}, .incremental = true, .pin_fd = -1, .locks_fd = -1};
    tw_status status = run(&job, error);
    *result = (backup_result){job.incremental, job.mirror.removed};
    backup_close(&job);
    return status;
}
