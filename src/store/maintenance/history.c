#include "store/maintenance/history.h"

#include "store/catalog/backups.h"
#include "store/catalog/versions.h"
#include "store/catalog/walk.h"
#include "store/read/list.h"
#include "store/write/changes.h"

#include <stdio.h>

/* A snapshot that a command names. */
typedef struct named {
    slice bucket;
    slice name;
    task *task;
    void *result;
    bucket_info info;
    bucket_info snapshot;
} named;

/* Even a refusal must rest on what all nodes have committed. */
static tw_status change_named(tw_store *store, steps_fn *steps, named *n, tw_error *error)
{
    TRY(bucket_name_check(n->bucket, error));
    TRY(snapshot_name_check(n->name, error));
    TRY(store_check_writable(store, error));
    TRY(store_sync(store, error));
    return transaction_run(store, steps, n, error);
}

static tw_status find_named(named *n, catalog *c, tw_error *error)
{
    char name[URL_BUCKET_MAX_BYTES + 1];
    snprintf(name, sizeof name, "%.*s@%.*s", SLICE_ARG(n->bucket), SLICE_ARG(n->name));
    TRY(catalog_bucket(c, n->bucket, &n->info, error));
    return catalog_bucket(c, slice_of(name), &n->snapshot, error);
}

/* ---- Creating and listing ---- */

static tw_status create(void *context, transaction *t, tw_error *error)
{
    named *n = context;
    TRY(catalog_bucket(t->catalog, n->bucket, &n->info, error));
    return snapshots_add(t->catalog, &n->info, n->name, n->result, error);
}

tw_status store_create_snapshot(tw_store *store, slice bucket, slice name, snapshot_info *made,
                                tw_error *error)
{
    return change_named(store, create, &(named){bucket, name, .result = made}, error);
}

static tw_status list(catalog *c, slice bucket, buffer *found, tw_error *error)
{
    if (bucket.size > 0) {
        bucket_info info;
        TRY(catalog_bucket(c, bucket, &info, error));
        return snapshots_list(c, &info, found, error);
    }
    buffer all = {0};
    tw_status status = catalog_buckets(c, &all, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(all, bucket_info); i++) {
        status = snapshots_list(c, &BUFFER_ITEMS(all, bucket_info)[i], found, error);
    }
    buffer_free(&all);
    return status;
}

tw_status store_list_snapshots(tw_store *store, slice bucket, buffer *found, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    return store_end(store, c, list(c, bucket, found, error), error);
}

/* ---- Removing ---- */

typedef struct sweep {
    tw_store *store;
    bucket_info bucket;
    task *task;
    bool on_request; /* a snapshot has just been removed, and the task counts its rows */
    buffer snapshots;
    const page *page;
} sweep;

/* The bucket may have been made anew since the page was read, so the snapshots are listed again. */
static tw_status drop_unshown(void *context, transaction *t, tw_error *error)
{
    sweep *job = context;
    catalog *c = t->catalog;
    bucket_info bucket;
    ledger *l = NULL;
    TRY(catalog_look_for_bucket(c, slice_of(job->bucket.name), &bucket, error));
    if (bucket.id == 0) {
        return TW_OK;
    }
    buffer_clear(&job->snapshots);
    TRY(snapshots_list(c, &bucket, &job->snapshots, error));
    TRY(ledger_open(c, &bucket, &l, error));
    /* A backup gets its past rows before the snapshots that show them. */
    if (bucket_is_backup(&l->rules) && !job->on_request) {
        return TW_OK;
    }
    for (const object *o = job->page->objects; o < job->page->objects + job->page->count; o++) {
        if (!snapshots_show(&job->snapshots, &o->facts.life)) {
            TRY(catalog_delete(c, area_id(bucket.id, AREA_PAST), o->key, o->record, error));
            TRY(ledger_note_changed(c, key_without_suffix(o->key), error));
        }
    }
    return TW_OK;
}

static tw_status sweep_page(void *context, page *p, tw_error *error)
{
    sweep *job = context;
    bool any = false;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        if (!snapshots_show(&job->snapshots, &o->facts.life)) {
            any = true;
            job->task->objects += job->on_request;
            job->task->bytes += job->on_request ? o->size : 0;
        }
    }
    job->page = p;
    if (any) {
        TRY(transaction_run(job->store, drop_unshown, job, error));
    }
    return task_check(job->task, error);
}

/* Deletes the past rows that no snapshot shows. No later snapshot can show a row that has ended. */
static tw_status sweep_past(sweep job, tw_error *error)
{
    char name[AREA_NAME_BYTES];
    url past = {area_name(name, &job.bucket, AREA_PAST), slice_of("")};
    tw_status status =
        store_list_snapshots(job.store, slice_of(job.bucket.name), &job.snapshots, error);
    if (status == TW_OK) {
        status = list_pages_if_any(job.store, past, sweep_page, &job, error);
    }
    buffer_free(&job.snapshots);
    return status == TW_NOT_FOUND ? TW_OK : status;
}

static tw_status drop(void *context, transaction *t, tw_error *error)
{
    named *n = context;
    TRY(find_named(n, t->catalog, error));
    return snapshots_drop(t->catalog, &n->info, n->name, error);
}

tw_status store_remove_snapshot(tw_store *store, slice bucket, slice name, task *t, tw_error *error)
{
    named n = {bucket, name};
    TRY(change_named(store, drop, &n, error));
    return sweep_past((sweep){store, n.info, t, true}, error);
}

/* ---- Tidying ---- */

/* Opening a ledger counts the bucket if need be. Changes are noted only while a backup needs that,
 * or, in a backup, until the first change has shown that it is a store of its own now. */
static tw_status review_bucket(catalog *c, const bucket_info *bucket, bool has_backups,
                               tw_error *error)
{
    ledger *l = NULL;
    bool changed = false;
    TRY(ledger_open(c, bucket, &l, error));
    TRY(walk_has_rows(c, area_id(bucket->id, AREA_CHANGED), &changed, error));
    backup_origin origin;
    TRY(backups_get_origin(c, &origin, error));
    if (l->rules.generation == 0 || has_backups || (origin.source_id != 0 && !changed)) {
        return TW_OK;
    }
    l->rules.generation = 0;
    return ledger_save_rules(c, error);
}

static tw_status review_buckets(void *context, transaction *t, tw_error *error)
{
    buffer *buckets = context;
    bool has_backups = false;
    buffer_clear(buckets);
    TRY(backups_forget_stale(t->catalog, &has_backups, error));
    TRY(catalog_buckets(t->catalog, buckets, error));
    for (size_t i = 0; i < BUFFER_COUNT(*buckets, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(*buckets, bucket_info)[i];
        if (strcmp(bucket->name, SYSTEM_BUCKET) != 0) {
            TRY(review_bucket(t->catalog, bucket, has_backups, error));
        }
    }
    return TW_OK;
}

static tw_status drop_notes(void *context, transaction *t, tw_error *error)
{
    const sweep *job = context;
    bucket_info changed;
    bucket_rules rules;
    TRY(catalog_look_for_bucket(t->catalog, job->page->bucket, &changed, error));
    TRY(ledger_read_rules(t->catalog, &changed, &rules, error));
    if (rules.generation != 0) {
        return fail(error, TW_CHANGED, "a backup needs these notes");
    }
    for (const object *o = job->page->objects; o < job->page->objects + job->page->count; o++) {
        TRY(catalog_delete(t->catalog, changed.id, o->key, o->record, error));
    }
    return backups_forget_origin(t->catalog, error);
}

static tw_status sweep_notes(void *context, page *p, tw_error *error)
{
    sweep *job = context;
    job->page = p;
    TRY(task_check(job->task, error));
    return transaction_run(job->store, drop_notes, job, error);
}

static tw_status tidy_bucket(sweep job, tw_error *error)
{
    char name[AREA_NAME_BYTES];
    url changed = {area_name(name, &job.bucket, AREA_CHANGED), slice_of("")};
    TRY(sweep_past(job, error));
    tw_status status = list_pages_if_any(job.store, changed, sweep_notes, &job, error);
    return status == TW_CHANGED ? TW_OK : status;
}

tw_status history_tidy(tw_store *store, task *t, tw_error *error)
{
    buffer buckets = {0};
    tw_status status = transaction_run(store, review_buckets, &buckets, error);
    for (size_t i = 0; status == TW_OK && i < BUFFER_COUNT(buckets, bucket_info); i++) {
        status = tidy_bucket((sweep){store, BUFFER_ITEMS(buckets, bucket_info)[i], t}, error);
    }
    buffer_free(&buckets);
    return status;
}

/* ---- Restoring ---- */

typedef struct restoring {
    named *named;
    transaction *transaction;
    uint64_t epoch;
} restoring;

static tw_status remove_if_newer(void *context, const object *o, tw_error *error)
{
    const restoring *job = context;
    const named *n = job->named;
    object old;
    bool shown = snapshot_shows(job->epoch, &o->facts.life);
    if (!shown) {
        TRY(catalog_find(job->transaction->catalog, n->snapshot.id, o->key, &old, &shown, error));
    }
    if (!shown) {
        ((restore_result *)n->result)->removed++;
        TRY(transaction_delete(job->transaction, (url){n->bucket, o->key}, error));
    }
    return task_check(n->task, error);
}

/* Undoing must always work, so the quota does not apply. */
static tw_status bring_back(void *context, const object *past, tw_error *error)
{
    const restoring *job = context;
    const named *n = job->named;
    catalog *c = job->transaction->catalog;
    if (!snapshot_shows(job->epoch, &past->facts.life)) {
        return task_check(n->task, error);
    }
    object o = *past;
    o.key = key_without_suffix(past->key);
    object now;
    bool found = false;
    TRY(catalog_find(c, n->info.id, o.key, &now, &found, error));
    if (found && object_has_same_bytes(&now, &o) &&
        slice_equal(now.facts.metadata, o.facts.metadata)) {
        return TW_OK;
    }
    ((restore_result *)n->result)->restored++;
    TRY(ledger_note_shared(c, o.extents, error));
    return versions_put(c, &n->info, &o, &(lifetime){0}, error);
}

static tw_status restore(void *context, transaction *t, tw_error *error)
{
    named *n = context;
    catalog *c = t->catalog;
    *(restore_result *)n->result = (restore_result){0};
    TRY(find_named(n, c, error));
    restoring job = {n, t, snapshot_epoch(n->snapshot.id)};
    TRY(walk_visit(c, n->info.id, slice_of(""), false, remove_if_newer, &job, error));
    return walk_visit(c, area_id(n->info.id, AREA_PAST), slice_of(""), false, bring_back, &job,
                      error);
}

tw_status store_restore_snapshot(tw_store *store, slice bucket, slice name, task *t,
                                 restore_result *result, tw_error *error)
{
    return change_named(store, restore, &(named){bucket, name, t, result}, error);
}

void history_name_row(tw_error *error, url row)
{
    static const char *const where[AREA_COUNT] = {"", ", as a snapshot keeps it",
                                                  ", in an older version", ""};
    area which = area_of_name(row.bucket);
    url name = {slice_from(row.bucket, which != AREA_CURRENT), key_without_suffix(row.key)};
    error_prefix(error, URL_FORMAT "%s", URL_ARG(name), where[which]);
}
