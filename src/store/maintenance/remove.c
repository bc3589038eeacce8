#include "store/maintenance/remove.h"

#include "base/io.h"
#include "store/catalog/ledger.h"
#include "store/maintenance/quarantine.h"
#include "store/write/changes.h"
#include "store/write/writer.h"

/* A commit takes room in the WAL, at worst about this much for each delete. */
#define DELETE_BYTES (4 * KIB)
#define DELETES_PER_COMMIT_MIN 64

typedef struct removal {
    tw_store *store;
    tw_writer *writer;
    url name;
    bool recursive;
    uint64_t deletes_per_commit;
    task *task;
    uint64_t staged_objects;
    uint64_t staged_bytes;
} removal;

static void fit_commits_to_disk(removal *r)
{
    uint64_t free_bytes = 0;
    io_space(r->store->folder_fd, &free_bytes, &(uint64_t){0});
    r->deletes_per_commit = MAX(free_bytes / DELETE_BYTES, DELETES_PER_COMMIT_MIN);
}

static tw_status stage_delete(void *context, const object *o, tw_error *error)
{
    removal *r = context;
    r->staged_objects++;
    r->staged_bytes += o->size;
    return writer_delete(r->writer, (url){r->name.bucket, o->key}, error);
}

static tw_status commit_deletes(removal *r, tw_error *error)
{
    TRY(tw_commit(r->writer, error));
    r->task->objects = r->staged_objects;
    r->task->bytes = r->staged_bytes;
    fit_commits_to_disk(r);
    return TW_OK;
}

static tw_status delete_one_of_many(removal *r, const object *o, tw_error *error)
{
    TRY(stage_delete(r, o, error));
    bool due = r->staged_objects - r->task->objects >= r->deletes_per_commit;
    return due ? commit_deletes(r, error) : TW_OK;
}

static tw_status delete_page(void *context, page *p, tw_error *error)
{
    removal *r = context;
    TRY(task_check(r->task, error));
    for (size_t i = 0; i < p->count; i++) {
        TRY(delete_one_of_many(r, &p->objects[i], error));
    }
    return commit_deletes(r, error);
}

static tw_status delete_quarantined(void *context, page *p, tw_error *error)
{
    removal *r = context;
    char folder[KEY_MAX_BYTES + 1];
    slice prefix = key_as_folder(r->name.key, folder);
    for (const object *row = p->objects; row < p->objects + p->count; row++) {
        quarantined q;
        TRY(quarantine_decode(row, &q, error));
        bool under = r->recursive && slice_starts_with(q.name.key, prefix);
        if (slice_equal(q.name.bucket, r->name.bucket) &&
            (under || slice_equal(q.name.key, r->name.key))) {
            TRY(delete_one_of_many(r, &(object){.key = q.name.key, .size = row->size}, error));
        }
    }
    return TW_OK;
}

static tw_status remove_all(removal *r, tw_error *error)
{
    url name = r->name;
    char folder[KEY_MAX_BYTES + 1];
    if (r->recursive) {
        url under = {name.bucket, key_as_folder(name.key, folder)};
        TRY(list_pages(r->store, under, delete_page, r, error));
    }
    if (name.key.size > 0) {
        TRY(list_at_once(r->store, name, true, stage_delete, r, error));
        TRY(commit_deletes(r, error));
    }
    if (r->recursive || r->staged_objects == 0) {
        TRY(quarantine_list(r->store, QUARANTINE_OBJECTS, delete_quarantined, r, error));
    }
    TRY(commit_deletes(r, error));
    if (name.key.size == 0) {
        return store_drop_bucket_if_empty(r->store, name.bucket, error);
    }
    if (r->staged_objects == 0) {
        return fail(error, TW_NOT_FOUND, URL_FORMAT ": no such object%s", URL_ARG(name),
                    r->recursive ? " or folder" : "; -r removes a folder");
    }
    return TW_OK;
}

static tw_status read_rules(catalog *c, slice name, bucket_rules *rules, tw_error *error)
{
    bucket_info bucket;
    TRY(catalog_bucket(c, name, &bucket, error));
    return ledger_read_rules(c, &bucket, rules, error);
}

/* Whoever removes objects to free space, or to be rid of them, must know. */
static void note_history(const removal *r)
{
    catalog *c = NULL;
    bucket_rules rules = {0};
    tw_error note;
    if (store_begin(r->store, false, &c, &note) == TW_OK &&
        store_end(r->store, c, read_rules(c, r->name.bucket, &rules, &note), &note) == TW_OK &&
        (rules.held > 0 || rules.versioning != VERSIONING_NEVER)) {
        error_set(&note, TW_OK, "tw://%.*s has %s, which may still hold what was removed",
                  SLICE_ARG(r->name.bucket), rules.held > 0 ? "snapshots" : "versions");
        task_note(r->task, &note);
    }
}

tw_status store_remove(tw_store *store, const char *address, bool recursive, task *t,
                       tw_error *error)
{
    url name;
    TRY(url_parse(address, &name, error));
    TRY(bucket_name_check(name.bucket, error));
    if (name.key.size == 0 && !recursive) {
        return fail(error, TW_INVALID, "%s: this is a bucket; -r removes it and all in it",
                    address);
    }
    removal r = {.store = store, .name = name, .recursive = recursive, .task = t};
    fit_commits_to_disk(&r);
    TRY(tw_writer_open(store, &r.writer, error));
    tw_status status = remove_all(&r, error);
    tw_writer_close(r.writer);
    if (status == TW_OK) {
        note_history(&r);
    }
    return status;
}
