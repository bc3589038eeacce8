#include "store/write/transaction.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/catalog/quarantine.h"
#include "store/locks.h"
#include "store/write/uploads.h"

/* Longer than SQLite sleeps between two tries for its lock. */
#define YIELD_MS 150

static tw_status connect_to_store(transaction *t, tw_error *error)
{
    transaction_seal(t);
    io_close(&t->locks_fd);
    catalog_close(t->catalog);
    t->catalog = NULL;
    TRY(store_connect(t->store, &t->catalog, error));
    TRY(locks_open(t->store->folder_fd, true, &t->locks_fd, error));
    return catalog_tune_for_writes(t->catalog, error);
}

tw_status transaction_open(transaction *t, tw_store *store, tw_error *error)
{
    *t = (transaction){.store = store, .locks_fd = -1};
    return connect_to_store(t, error);
}

void transaction_seal(transaction *t)
{
    segment_close(&t->segment);
    lock_release(t->locks_fd, LOCK_WRITING(0), LOCK_SEGMENTS);
}

void transaction_close(transaction *t)
{
    segment_close(&t->segment);
    catalog_close(t->catalog);
    io_close(&t->locks_fd);
    buffer_free(&t->extents);
    buffer_free(&t->sums);
    buffer_free(&t->record);
    buffer_free(&t->arrived);
}

static tw_status make_room(transaction *t, uint64_t bytes, tw_error *error)
{
    TRY(store_check_room(t->store, bytes, error));
    if (t->segment.id != 0 && t->segment.end + bytes <= t->store->segment_bytes) {
        return TW_OK;
    }
    transaction_seal(t);
    tw_status status = segment_start(&t->segment, t->store, t->locks_fd, error);
    if (status != TW_OK) {
        transaction_seal(t);
    }
    return status;
}

static tw_status prepare(transaction *t, tw_error *error)
{
    if (!t->tries.again) {
        /* A server syncs as each request arrives. */
        t->tries = (attempts){.fresh = true};
        buffer_clear(&t->arrived);
    }
    bool usable = false;
    TRY(store_prepare_commit(t->store, t->catalog, &t->tries, &usable, error));
    return usable ? TW_OK : connect_to_store(t, error);
}

tw_status transaction_begin(transaction *t, uint64_t bytes, tw_error *error)
{
    TRY(prepare(t, error));
    t->failure.status = TW_OK;
    t->no_room.status = bytes > 0 ? make_room(t, bytes, &t->no_room)
                                  : fail(&t->no_room, TW_INVALID, "no bytes were announced");
    for (int i = 0; i < YIELD_MS && lock_is_held(t->locks_fd, LOCK_WAITING); i++) {
        sleep_ns(NS_PER_MS);
    }
    return store_begin_commit(t->store, t->locks_fd, t->catalog, error);
}

tw_status transaction_guard(transaction *t, tw_status status, const tw_error *error)
{
    if (status != TW_OK && t->failure.status == TW_OK) {
        t->failure = *error;
    }
    return status;
}

static tw_status check_ready(const transaction *t, bool writes_bytes, tw_error *error)
{
    if (t->failure.status != TW_OK) {
        return error_copy(error, &t->failure);
    }
    /* SQLite gives a transaction up after a failed read, and would then commit each change alone.
     */
    if (!catalog_in_transaction(t->catalog)) {
        return fail(error, TW_IO, "%s: the catalog could not be read", t->store->folder);
    }
    return writes_bytes && t->no_room.status != TW_OK ? error_copy(error, &t->no_room) : TW_OK;
}

tw_status transaction_append(transaction *t, slice data, buffer *extents, tw_error *error)
{
    TRY(check_ready(t, true, error));
    extent e;
    TRY(transaction_guard(t, segment_put(&t->segment, data, &t->sums, &e, error), error));
    extent_encode(extents, &e);
    return extents->failed ? fail_memory(error) : TW_OK;
}

tw_status transaction_place(transaction *t, slice arrived, tw_error *error)
{
    TRY(check_ready(t, false, error));
    return transaction_guard(t, uploads_register(t->catalog, arrived, error), error);
}

/* A rebuilt catalog finds an object only if the segment that describes it is still there. */
static tw_status anchor_extents(transaction *t, slice extents, bool described, tw_error *error)
{
    bool anchored = false;
    buffer_clear(&t->extents);
    for (extent e; extent_next(&extents, &e);) {
        if (e.size > 0 || (t->store->backend->replicated && !anchored)) {
            extent_encode(&t->extents, &e);
            anchored |= !described || e.segment == t->segment.id;
        }
    }
    if (!anchored && described) {
        return transaction_append(t, (slice){"", 0}, &t->extents, error);
    }
    if (!anchored) {
        extent_encode(&t->extents, &(extent){0});
    }
    return t->extents.failed ? fail_memory(error) : TW_OK;
}

tw_status transaction_put(transaction *t, const bucket_info *bucket, slice key, slice extents,
                          const object_facts *facts, tw_error *error)
{
    /* A shared store's catalog is never rebuilt from its segments. */
    bool described = !t->store->backend->replicated && strcmp(bucket->name, SYSTEM_BUCKET) != 0;
    TRY(check_ready(t, described, error));
    TRY(anchor_extents(t, extents, described, error));
    object_encode(&t->record, key, buffer_slice(&t->extents), facts);
    slice record = buffer_slice(&t->record);
    tw_status status = t->record.failed ? fail_memory(error)
                                        : catalog_put(t->catalog, bucket->id, key, record, error);
    if (status == TW_OK && described) {
        status = segment_describe(&t->segment, (url){slice_of(bucket->name), key}, record, error);
    }
    return transaction_guard(t, status, error);
}

tw_status transaction_delete(transaction *t, const bucket_info *bucket, slice key, tw_error *error)
{
    TRY(check_ready(t, false, error));
    tw_status status = catalog_delete(t->catalog, bucket->id, key, (slice){0}, error);
    if (status == TW_OK) {
        status = quarantine_forget(t->catalog, (url){slice_of(bucket->name), key}, error);
    }
    return transaction_guard(t, status, error);
}

tw_status transaction_add_bucket(transaction *t, slice name, bucket_info *bucket, tw_error *error)
{
    TRY(check_ready(t, false, error));
    TRY(transaction_guard(t, catalog_ensure_bucket(t->catalog, name, &bucket->id, error), error));
    return catalog_bucket(t->catalog, name, bucket, error);
}

tw_status transaction_drop_bucket(transaction *t, slice name, bool *dropped, tw_error *error)
{
    TRY(check_ready(t, false, error));
    TRY(transaction_guard(t, catalog_drop_bucket_if_empty(t->catalog, name, error), error));
    tw_error cause;
    tw_status status = catalog_find_bucket(t->catalog, name, &(int64_t){0}, &cause);
    *dropped = status == TW_NOT_FOUND;
    return status == TW_OK || *dropped ? TW_OK
                                       : transaction_guard(t, error_copy(error, &cause), &cause);
}

static tw_status place_segment(transaction *t, tw_error *error)
{
    if (t->segment.frame != 0) {
        TRY(segment_sync(&t->segment, error));
        lock_release(t->locks_fd, LOCK_WRITING(t->segment.id), 1);
        TRY(uploads_run_one(&t->arrived, &t->segment, error));
    }
    return uploads_register(t->catalog, buffer_slice(&t->arrived), error);
}

tw_status transaction_commit(transaction *t, tw_error *error)
{
    /* Data first: a row must never point at bytes that a power cut can take. */
    tw_status status = check_ready(t, false, error);
    if (status == TW_OK) {
        status =
            store_is_remote(t->store) ? place_segment(t, error) : segment_sync(&t->segment, error);
    }
    status = t->store->backend->commit(t->store, t->catalog, status, &t->tries, error);
    if (status != TW_OK) {
        /* A retried sync can falsely succeed. */
        transaction_seal(t);
    }
    return status;
}
