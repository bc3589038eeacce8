#include "store/remove.h"

#include "store/list.h"
#include "store/writer.h"

typedef struct removal {
    tw_writer *writer;
    slice bucket;
    task *task;
    uint64_t staged_objects;
    uint64_t staged_bytes;
} removal;

static tw_status stage_delete(void *context, const object *o, tw_error *error)
{
    removal *r = context;
    r->staged_objects++;
    r->staged_bytes += o->size;
    return writer_stage(r->writer, &(change){.kind = CHANGE_DELETE, .name = {r->bucket, o->key}},
                        error);
}

static tw_status commit_deletes(removal *r, tw_error *error)
{
    TRY(tw_commit(r->writer, error));
    r->task->objects = r->staged_objects;
    r->task->bytes = r->staged_bytes;
    return TW_OK;
}

static tw_status delete_page(void *context, page *p, tw_error *error)
{
    removal *r = context;
    TRY(task_check(r->task, error));
    for (size_t i = 0; i < p->count; i++) {
        TRY(stage_delete(r, &p->objects[i], error));
    }
    return commit_deletes(r, error);
}

static tw_status remove_all(tw_store *store, url name, bool recursive, removal *r, tw_error *error)
{
    char folder[KEY_MAX_BYTES + 1];
    if (recursive) {
        url under = {name.bucket, key_as_folder(name.key, folder)};
        TRY(list_pages(store, under, delete_page, r, error));
    }
    if (name.key.size == 0) {
        TRY(writer_stage(r->writer, &(change){.kind = CHANGE_DROP_BUCKET, .name = name}, error));
    } else {
        TRY(list_at_once(store, name, true, stage_delete, r, error));
        if (r->staged_objects == 0) {
            return fail(error, TW_NOT_FOUND, URL_FORMAT ": no such object%s", URL_ARG(name),
                        recursive ? " or folder" : "; -r removes a folder");
        }
    }
    return commit_deletes(r, error);
}

tw_status store_remove(tw_store *store, const char *address, bool recursive, task *t,
                       tw_error *error)
{
    url name;
    TRY(url_parse(address, &name, error));
    if (name.key.size == 0 && !recursive) {
        return fail(error, TW_INVALID, "%s: this is a bucket; -r removes it and all in it",
                    address);
    }
    removal r = {.bucket = name.bucket, .task = t};
    TRY(tw_writer_open(store, &r.writer, error));
    tw_status status = remove_all(store, name, recursive, &r, error);
    tw_writer_close(r.writer);
    return status;
}
