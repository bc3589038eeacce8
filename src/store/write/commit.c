#include "store/write/commit.h"

#include "store/catalog/quarantine.h"
#include "store/write/uploads.h"

/* Lives on the stack of the thread that waits for it. */
typedef struct commit_request {
    struct commit_request *next;
    slice changes;
    bool done;
    tw_error outcome;
} commit_request;

void change_encode(buffer *changes, const change *c)
{
    buffer_put_varint(changes, c->kind);
    buffer_put_slice(changes, c->name.bucket);
    buffer_put_slice(changes, c->name.key);
    buffer_put_slice(changes, c->record);
    buffer_put_slice(changes, c->expected);
}

static change change_decode(cursor *from)
{
    change c;
    c.kind = (change_kind)cursor_varint(from);
    c.name.bucket = cursor_slice(from);
    c.name.key = cursor_slice(from);
    c.record = cursor_slice(from);
    c.expected = cursor_slice(from);
    return c;
}

/* The bucket that the change before was in. */
typedef struct known_bucket {
    slice name;
    int64_t id;
    bool has_quarantine;
} known_bucket;

static tw_status apply_change(catalog *c, const change *next, known_bucket *bucket, tw_error *error)
{
    slice name = next->name.bucket;
    if (next->kind == CHANGE_PLACE) {
        return uploads_register(c, next->record, error);
    }
    if (next->kind == CHANGE_DROP_BUCKET) {
        bucket->id = 0;
        return catalog_drop_bucket_if_empty(c, name, error);
    }
    if (bucket->id == 0 || !slice_equal(bucket->name, name)) {
        bool creates = next->kind == CHANGE_PUT || next->kind == CHANGE_ADD_BUCKET;
        tw_status status =
            (creates ? catalog_ensure_bucket : catalog_find_bucket)(c, name, &bucket->id, error);
        if (status != TW_OK) {
            /* A missing bucket has no row to replace or delete. */
            return status == TW_NOT_FOUND && !creates ? TW_OK : status;
        }
        bucket->name = name;
        TRY(quarantine_has_objects(c, &bucket->has_quarantine, error));
    }
    switch (next->kind) {
    case CHANGE_PUT:
        return catalog_put(c, bucket->id, next->name.key, next->record, error);
    case CHANGE_REPLACE:
        return catalog_replace(c, bucket->id, next->name.key, next->record, next->expected, error);
    case CHANGE_DELETE:
        if (bucket->has_quarantine) {
            TRY(quarantine_forget(c, next->name, error));
        }
        return catalog_delete(c, bucket->id, next->name.key, (slice){0}, error);
    default:
        return TW_OK;
    }
}

/* Hardly a change can fail for a reason of its own, so the group stands or falls as one. */
static tw_status apply_group(void *context, catalog *c, tw_error *error)
{
    known_bucket bucket = {0};
    for (const commit_request *group = context; group; group = group->next) {
        for (cursor from = {group->changes, false}; from.rest.size > 0;) {
            change next = change_decode(&from);
            TRY(apply_change(c, &next, &bucket, error));
        }
    }
    return TW_OK;
}

/* Commits all that is queued. Called, and returns, with the store's mutex held. */
static void lead(tw_store *store)
{
    commit_request *group = store->commit_queue;
    store->commit_queue = NULL;
    store->committing = true;
    pthread_mutex_unlock(&store->mutex);

    tw_error outcome = {0};
    outcome.status = store_change(store, apply_group, group, &outcome);

    pthread_mutex_lock(&store->mutex);
    for (; group; group = group->next) {
        group->outcome = outcome;
        group->done = true;
    }
    store->committing = false;
    pthread_cond_broadcast(&store->commit_done);
}

tw_status commit_changes(tw_store *store, slice changes, tw_error *error)
{
    commit_request request = {.changes = changes};
    pthread_mutex_lock(&store->mutex);
    commit_request **last = &store->commit_queue;
    while (*last) {
        last = &(*last)->next;
    }
    *last = &request;
    while (!request.done) {
        if (store->committing) {
            pthread_cond_wait(&store->commit_done, &store->mutex);
        } else {
            lead(store);
        }
    }
    pthread_mutex_unlock(&store->mutex);
    return request.outcome.status == TW_OK ? TW_OK : error_copy(error, &request.outcome);
}
