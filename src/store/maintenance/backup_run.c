#include "store/maintenance/backup_run.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/catalog/ledger.h"
#include "store/catalog/walk.h"
#include "store/locks.h"
#include "store/write/writer.h"

#include <unistd.h>

tw_status backup_list_buckets(catalog *c, buffer *found, tw_error *error)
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

tw_status backup_look(backup *job, tw_store *store, backup_fn *run, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    return store_end(store, c, run(job, c, error), error);
}

/* ---- Committing to the backup ---- */

tw_status fail_taken_over(const backup *job, tw_error *error)
{
    return fail(error, TW_CHANGED, "%s: another run of the backup has taken over",
                job->mirror.to->name);
}

typedef struct commit {
    backup *job;
    backup_fn *more; /* or NULL */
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

tw_status backup_commit(backup *job, backup_fn *more, tw_error *error)
{
    return writer_commit_with(job->mirror.writer, apply, &(commit){job, more}, error);
}

tw_status backup_commit_staged(void *context, tw_error *error)
{
    backup *job = context;
    return writer_staged_size(job->mirror.writer) > 0 ? backup_commit(job, NULL, error) : TW_OK;
}

/* ---- Beginning ---- */

/* A store that has been put to use may hold the only copy of something. */
tw_status backup_check_untouched(backup *job, catalog *c, tw_error *error)
{
    buffer all = {0};
    tw_status status = backup_list_buckets(c, &all, error);
    EACH (bucket, all) {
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
    return backup_check_untouched(job, c, error);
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
    return backup_list_buckets(t->catalog, &b->job->buckets, error);
}

static tw_status begin_in_backup(void *context, transaction *t, tw_error *error)
{
    const beginning *b = context;
    backup_origin now;
    TRY(backups_get_origin(t->catalog, &now, error));
    return now.begun == b->job->origin.begun ? backups_set_origin(t->catalog, &b->origin, error)
                                             : fail_taken_over(b->job, error);
}

tw_status backup_begin_generation(backup *job, tw_error *error)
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

tw_status backup_open(backup *job, tw_error *error)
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
    TRY(backup_look(job, m->to, examine_backup, error));
    return hold_source(job, error);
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
        if (!backup_wants(job, o, AREA_CHANGED)) {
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
        if (!backup_wants(job, &p->objects[i], AREA_CHANGED)) {
            return transaction_run(job->mirror.from, delete_notes, job, error);
        }
    }
    return task_check(job->mirror.task, error);
}

tw_status backup_end_generation(backup *job, tw_error *error)
{
    return transaction_run(job->mirror.from, finish_in_source, job, error);
}

tw_status backup_trim_notes(backup *job, tw_error *error)
{
    EACH (bucket, job->buckets) {
        char name[AREA_NAME_BYTES];
        url changed = {area_name(name, bucket, AREA_CHANGED), slice_of("")};
        TRY(list_pages_if_any(job->mirror.from, changed, trim_page, job, error));
    }
    return TW_OK;
}

void backup_close(backup *job)
{
    mirror_close(&job->mirror);
    if (job->lease) {
        job->mirror.from->backend->segments->close_lease(job->lease);
    }
    io_close(&job->pin_fd);
    io_close(&job->locks_fd);
    buffer_free(&job->ready);
    buffer_free(&job->buckets);
    buffer_free(&job->settings.data);
}
