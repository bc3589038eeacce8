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

#include "base/clock.h"
#include "base/io.h"
#include "store/catalog/backups.h"
#include "store/catalog/ledger.h"
#include "store/catalog/system.h"
#include "store/catalog/walk.h"
#include "store/locks.h"
#include "store/maintenance/compact.h"
#include "store/maintenance/mirror.h"
#include "store/read/list.h"
#include "store/write/writer.h"

#include <unistd.h>

#define LAST_PASS_KEYS 1000000
/* A bucket that is made during a run makes it go round again. */
#define ROUNDS_MAX 100
/* The backup is compacted once this share of it has been dropped. */
#define DROPPED_PERCENT 20
#define DROPPED_MIN_BYTES (64 * MIB)

/* A bucket that the backup has, but for the keys that have changed since a generation. */
typedef struct ready_bucket {
    bucket_info info;
    uint64_t since;
} ready_bucket;

typedef struct backup {
    mirror mirror;
    backup_result *result;
    backup_origin origin;
    buffer ready;   /* of ready_bucket */
    buffer buckets; /* of bucket_info: the source's, at the latest look */
    rows settings;  /* the source's, in the last pass */
    uint64_t total_bytes;
    uint64_t changed_keys;
    int pin_fd;
    int locks_fd;
    lease *lease;

    /* Of the work on one bucket or page. */
    const bucket_info *bucket;
    uint64_t since;
    const page *page;
} backup;

#define EACH_BUCKET(bucket, list)                                                                  \
    for (const bucket_info *bucket = BUFFER_ITEMS(list, bucket_info);                              \
         (bucket) && (bucket) < BUFFER_ITEMS(list, bucket_info) + BUFFER_COUNT(list, bucket_info); \
         (bucket)++)

static tw_status list_buckets(catalog *c, buffer *found, tw_error *error)
{
    buffer_clear(found);
    TRY(catalog_buckets(c, found, error));
    /* It sorts first. */
    if (found->size > 0 && strcmp(BUFFER_ITEMS(*found, bucket_info)->name, SYSTEM_BUCKET) == 0) {
        found->size -= sizeof(bucket_info);
        memmove(found->data, found->data + sizeof(bucket_info), found->size);
    }
    return TW_OK;
}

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

typedef tw_status look_fn(backup *job, catalog *c, tw_error *error);

static tw_status look(backup *job, tw_store *store, look_fn *run, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    return store_end(store, c, run(job, c, error), error);
}

/* ---- Committing to the backup ---- */

static tw_status fail_taken_over(const backup *job, tw_error *error)
{
    return fail(error, TW_CHANGED, "%s: another run of the backup has taken over",
                job->mirror.to->name);
}

typedef struct commit {
    backup *job;
    look_fn *more; /* or NULL */
} commit;

static tw_status apply(void *context, transaction *t, slice staged, tw_error *error)
{
    const commit *what = context;
    backup_origin now;
    TRY(backups_get_origin(t->catalog, &now, error));
    if (now.begun != what->job->origin.begun) {
        return fail_taken_over(what->job, error);
    }
    TRY(mirror_apply(t, staged, error));
    return what->more ? what->more(what->job, t->catalog, error) : TW_OK;
}

static tw_status commit_with(backup *job, look_fn *more, tw_error *error)
{
    return writer_commit_with(job->mirror.writer, apply, &(commit){job, more}, error);
}

static tw_status commit_staged(void *context, tw_error *error)
{
    backup *job = context;
    return writer_staged_size(job->mirror.writer) > 0 ? commit_with(job, NULL, error) : TW_OK;
}

/* ---- Beginning ---- */

/* A store that has been put to use may hold the only copy of something. */
static tw_status check_untouched(backup *job, catalog *c, tw_error *error)
{
    buffer all = {0};
    tw_status status = list_buckets(c, &all, error);
    EACH_BUCKET(bucket, all)
    {
        bucket_rules rules = {0};
        bool changed = false;
        status = status ? status : ledger_read_rules(c, bucket, &rules, error);
        status =
            status ? status : walk_has_rows(c, area_id(bucket->id, AREA_CHANGED), &changed, error);
        if (status == TW_OK && (job->origin.source_id == 0 || rules.generation == 0 || changed)) {
            status =
                fail(error, TW_INVALID,
                     "%s %s, so a backup would overwrite tw://%s there; choose an empty folder "
                     "or prefix",
                     job->mirror.to->name,
                     job->origin.source_id ? "has been changed since the last backup"
                                           : "is a store of its own",
                     bucket->name);
        }
    }
    buffer_free(&all);
    return status;
}

static tw_status examine_backup(backup *job, catalog *c, tw_error *error)
{
    TRY(backups_get_origin(c, &job->origin, error));
    if (job->origin.source_id == 0) {
        job->origin.id = mix64((uint64_t)clock_ns(CLOCK_REALTIME)) ^ (uint64_t)getpid();
    }
    return check_untouched(job, c, error);
}

typedef struct beginning {
    backup *job;
    backup_origin origin;
} beginning;

static tw_status begin_in_source(void *context, transaction *t, tw_error *error)
{
    beginning *b = context;
    bool is_ours = false;
    b->origin = b->job->origin;
    TRY(backups_begin(t->catalog, &b->origin, &is_ours, error));
    if (!is_ours) {
        return fail(error, TW_INVALID,
                    "%s is the backup of another store, or this store's catalog has been rebuilt "
                    "since; choose an empty folder or prefix",
                    b->job->mirror.to->name);
    }
    return list_buckets(t->catalog, &b->job->buckets, error);
}

static tw_status begin_in_backup(void *context, transaction *t, tw_error *error)
{
    const beginning *b = context;
    backup_origin now;
    TRY(backups_get_origin(t->catalog, &now, error));
    return now.begun == b->job->origin.begun ? backups_set_origin(t->catalog, &b->origin, error)
                                             : fail_taken_over(b->job, error);
}

static tw_status begin_generation(backup *job, tw_error *error)
{
    beginning b = {job};
    TRY(transaction_run(job->mirror.from, begin_in_source, &b, error));
    TRY(transaction_run(job->mirror.to, begin_in_backup, &b, error));
    job->origin = b.origin;
    return TW_OK;
}

/* Keeps the source's bytes where its rows say, whatever compaction does meanwhile. */
static tw_status hold_source(backup *job, tw_error *error)
{
    tw_store *from = job->mirror.from;
    TRY(store_pin(from, &job->pin_fd, error));
    if (!store_is_remote(from)) {
        return TW_OK;
    }
    buffer found = {0};
    buffer ids = {0};
    tw_status status = store_list_segments(from, &found, &(uint64_t){0}, error);
    for (size_t i = 0; i < BUFFER_COUNT(found, segment_row); i++) {
        buffer_append(&ids, &BUFFER_ITEMS(found, segment_row)[i].id, sizeof(uint32_t));
    }
    if (status == TW_OK) {
        status = ids.failed ? fail_memory(error)
                            : from->backend->segments->open_lease(from, buffer_slice(&ids),
                                                                  &job->lease, error);
    }
    buffer_free(&found);
    buffer_free(&ids);
    return status;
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
    TRY(commit_staged(job, error));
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
    TRY(commit_with(job, make_partial, error));
    TRY(visit_areas(job, job->mirror.to, clear_page, error));
    return commit_with(job, drop_emptied, error);
}

static tw_status drop_deleted_buckets(backup *job, tw_error *error)
{
    buffer theirs = {0};
    tw_status status = store_buckets(job->mirror.to, &theirs, error);
    EACH_BUCKET(bucket, theirs)
    {
        bool wanted = strcmp(bucket->name, SYSTEM_BUCKET) == 0;
        EACH_BUCKET(ours, job->buckets)
        {
            wanted |= is_same_bucket(bucket, ours);
        }
        status = status == TW_OK && !wanted ? drop_bucket(job, bucket, error) : status;
    }
    buffer_free(&theirs);
    return status;
}

/* ---- Rough passes ---- */

static bool is_wanted(const backup *job, const object *row, area which)
{
    return which != AREA_CHANGED || row->facts.origin >= job->since;
}

static tw_status plan_page(backup *job, catalog *c, tw_error *error)
{
    const page *p = job->page;
    mirror_bucket bucket;
    TRY(mirror_look(c, slice_of(job->bucket->name), &bucket, error));
    /* The last pass notices that the bucket has gone. */
    for (size_t i = 0; bucket.info.id != 0 && i < p->count; i++) {
        slice key = key_without_suffix(p->objects[i].key);
        if (is_wanted(job, &p->objects[i], area_of_name(p->bucket)) &&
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
    TRY(look(job, job->mirror.from, plan_page, error));
    TRY(mirror_stage(&job->mirror, commit_staged, job, error));
    return commit_staged(job, error);
}

static tw_status count_changed(void *context, page *p, tw_error *error)
{
    backup *job = context;
    for (size_t i = 0; i < p->count; i++) {
        job->changed_keys += is_wanted(job, &p->objects[i], AREA_CHANGED);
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
        job->result->incremental = false;
        job->since = job->origin.begun;
        if (!has_it) {
            TRY(commit_with(job, make_partial, error));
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
    return is_wanted(p->job, row, AREA_CHANGED)
               ? mirror_plan(&p->job->mirror, &p->bucket, row->key, error)
               : TW_OK;
}

static tw_status keep_setting(void *context, const object *row, tw_error *error)
{
    rows *settings = context;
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
    EACH_BUCKET(bucket, job->buckets)
    {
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
    TRY(list_buckets(c, &job->buckets, error));
    if (are_all_ready(job)) {
        EACH_BUCKET(bucket, job->buckets)
        {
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
    TRY(check_untouched(job, c, error));
    EACH_BUCKET(bucket, job->buckets)
    {
        TRY(delete_settings(c, bucket, error));
    }
    TRY(rows_visit(&job->settings, put_setting, c, error));
    EACH_BUCKET(bucket, job->buckets)
    {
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

/* The keys that were skipped are noted again, so that the next run tries them. */
static tw_status finish_in_source(void *context, transaction *t, tw_error *error)
{
    backup *job = context;
    for (cursor from = {buffer_slice(&job->mirror.skipped), false}; from.rest.size > 0;) {
        bucket_info bucket;
        TRY(catalog_look_for_bucket(t->catalog, cursor_slice(&from), &bucket, error));
        slice key = cursor_slice(&from);
        if (bucket.id != 0) {
            TRY(ledger_open(t->catalog, &bucket, &(ledger *){NULL}, error));
            TRY(ledger_note_changed(t->catalog, key, error));
        }
    }
    return backups_finish(t->catalog, &job->origin, &job->since, error);
}

static tw_status delete_notes(void *context, transaction *t, tw_error *error)
{
    const backup *job = context;
    bucket_info changed;
    TRY(catalog_look_for_bucket(t->catalog, job->page->bucket, &changed, error));
    for (const object *o = job->page->objects; o < job->page->objects + job->page->count; o++) {
        if (!is_wanted(job, o, AREA_CHANGED)) {
            TRY(catalog_delete(t->catalog, changed.id, o->key, o->record, error));
        }
    }
    return backups_forget_origin(t->catalog, error);
}

static tw_status trim_page(void *context, page *p, tw_error *error)
{
    backup *job = context;
    job->page = p;
    for (size_t i = 0; i < p->count; i++) {
        if (!is_wanted(job, &p->objects[i], AREA_CHANGED)) {
            return transaction_run(job->mirror.from, delete_notes, job, error);
        }
    }
    return task_check(job->mirror.task, error);
}

static tw_status finish(backup *job, tw_error *error)
{
    mirror *m = &job->mirror;
    TRY(mirror_stage(m, NULL, NULL, error));
    job->origin.dropped_bytes += m->dropped_bytes;
    bool compacts = job->origin.dropped_bytes >=
                    MAX(DROPPED_MIN_BYTES, job->total_bytes / 100 * DROPPED_PERCENT);
    job->origin.dropped_bytes = compacts ? 0 : job->origin.dropped_bytes;
    TRY(commit_with(job, finish_in_backup, error));
    TRY(transaction_run(m->from, finish_in_source, job, error));
    TRY(copy_keys(job, error));
    EACH_BUCKET(bucket, job->buckets)
    {
        char name[AREA_NAME_BYTES];
        url changed = {area_name(name, bucket, AREA_CHANGED), slice_of("")};
        TRY(list_pages_if_any(m->from, changed, trim_page, job, error));
    }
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
    bool alone = false;
    TRY(store_check_writable(m->from, error));
    if (strcmp(m->from->folder, m->to->folder) == 0) {
        return fail(error, TW_INVALID, "%s is the store itself", m->to->name);
    }
    TRY(tw_writer_open(m->to, &m->writer, error));
    TRY(store_open_locks(m->to, &job->locks_fd, error));
    TRY(lock_try_exclusive(job->locks_fd, LOCK_COMPACT, &alone, error));
    if (!alone) {
        return fail(error, TW_DENIED, "%s: another backup or a compaction is running, in %s",
                    m->to->name, lock_find_holder(job->locks_fd, LOCK_COMPACT).name);
    }
    TRY(store_sync(m->to, error));
    TRY(look(job, m->to, examine_backup, error));
    TRY(hold_source(job, error));
    for (int round = 0; round < ROUNDS_MAX; round++) {
        TRY(begin_generation(job, error));
        job->result->incremental &= job->origin.done != 0;
        EACH_BUCKET(bucket, job->buckets)
        {
            TRY(find_ready(job, bucket) ? TW_OK : make_ready(job, bucket, error));
        }
        TRY(store_sync(m->from, error));
        TRY(look(job, m->from, plan_last, error));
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
    *result = (backup_result){.incremental = true};
    backup job = {{from, to, t, {.store = from}}, result, .pin_fd = -1, .locks_fd = -1};
    tw_status status = run(&job, error);
    result->removed = job.mirror.removed;
    mirror_close(&job.mirror);
    if (job.lease) {
        from->backend->segments->close_lease(job.lease);
    }
    io_close(&job.pin_fd);
    io_close(&job.locks_fd);
    buffer_free(&job.ready);
    buffer_free(&job.buckets);
    buffer_free(&job.settings.data);
    return status;
}
