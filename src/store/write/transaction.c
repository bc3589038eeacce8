#include "store/write/transaction.h"

#include "base/io.h"
#include "store/locks.h"

void transaction_seal(transaction *t)
{
    segment_close(&t->segment);
    io_close(&t->locks_fd);
}

void transaction_close(transaction *t)
{
    segment_close(&t->segment);
    uploads_close(&t->uploads, t->store);
    io_close(&t->locks_fd);
    buffer_free(&t->extents);
    buffer_free(&t->sums);
    buffer_free(&t->record);
}

/* A local segment keeps its lock until the commit. A remote one needs none once it is finished. */
static tw_status end_segment(transaction *t, tw_error *error)
{
    bool has_bytes = t->segment.frame != 0;
    TRY(segment_sync(&t->segment, error));
    if (store_is_remote(t->store)) {
        io_close(&t->locks_fd);
        if (has_bytes) {
            TRY(uploads_start(&t->uploads, &t->segment, error));
        }
    }
    segment_close(&t->segment);
    return TW_OK;
}

tw_status transaction_make_room(transaction *t, uint64_t bytes, tw_error *error)
{
    segment *s = &t->segment;
    if (s->id != 0 && s->end + s->directory.size + bytes <= t->store->segment_bytes) {
        return TW_OK;
    }
    TRY(end_segment(t, error));
    if (t->locks_fd < 0) {
        TRY(store_open_locks(t->store, &t->locks_fd, error));
    }
    return segment_start(s, t->store, t->locks_fd, error);
}

tw_status transaction_flush(transaction *t, tw_error *error)
{
    if (!store_is_remote(t->store)) {
        return segment_sync(&t->segment, error);
    }
    /* A remote segment never changes, so each commit that has bytes ends one. */
    if (t->segment.frame != 0) {
        TRY(end_segment(t, error));
    }
    return uploads_wait(&t->uploads, error);
}

tw_status transaction_guard(transaction *t, tw_status status, const tw_error *error)
{
    if (status != TW_OK && t->failure.status == TW_OK) {
        t->failure = *error;
    }
    return status;
}

tw_status transaction_check(transaction *t, bool writes_bytes, tw_error *error)
{
    if (t->failure.status != TW_OK) {
        return error_copy(error, &t->failure);
    }
    /* After a failed read SQLite ends the transaction, and would then commit each change alone. */
    if (!catalog_in_transaction(t->catalog)) {
        return fail(error, TW_IO, "%s: the catalog could not be read", t->store->folder);
    }
    if (writes_bytes && t->no_room.status != TW_OK) {
        return error_copy(error, &t->no_room);
    }
    /* Starting a segment takes a commit of its own, so this run must be given up for that. */
    if (writes_bytes && t->segment.id == 0) {
        t->needs_segment = true;
        return transaction_guard(t, fail(error, TW_IO, "no segment is open"), error);
    }
    return TW_OK;
}

typedef struct run {
    transaction *transaction;
    steps_fn *steps;
    void *context;
} run;

static tw_status run_steps(void *context, catalog *c, tw_error *error)
{
    const run *r = context;
    transaction *t = r->transaction;
    t->catalog = c;
    t->failure.status = TW_OK;
    t->quarantine_checked = false;
    tw_status status = r->steps(r->context, t, error);
    t->runs++;
    TRY(status);
    TRY(transaction_check(t, false, error));
    /* Data first: a row must never point at bytes that a power cut can take. */
    TRY(transaction_flush(t, error));
    return uploads_register(c, buffer_slice(&t->uploads.arrived), error);
}

static tw_status prepare_to_append(transaction *t, uint64_t bytes, tw_error *error)
{
    if (bytes == 0) {
        return fail(error, TW_INVALID, "no bytes were announced");
    }
    TRY(store_check_room(t->store, bytes, error));
    tw_status status = transaction_make_room(t, bytes, error);
    if (status != TW_OK) {
        transaction_seal(t);
    }
    return status;
}

tw_status transaction_commit(transaction *t, uint64_t bytes, steps_fn *steps, void *context,
                             tw_error *error)
{
    run r = {t, steps, context};
    tw_status status = TW_OK;
    t->runs = 0;
    do {
        t->needs_segment = false;
        /* On a full disk the steps that write no bytes must still work. */
        t->no_room.status = prepare_to_append(t, bytes, &t->no_room);
        status = store_commit(t->store, &(commit_request){run_steps, &r, t->synced}, error);
    } while (t->needs_segment);
    /* Even a commit that failed may have taken effect, so its uploads are never withdrawn. */
    buffer_clear(&t->uploads.arrived);
    if (status == TW_OK && t->segment.id != 0) {
        lock_release(t->locks_fd, LOCK_WRITING(0), t->segment.id);
    } else {
        /* A retried sync can falsely succeed. */
        transaction_seal(t);
    }
    return status;
}

tw_status transaction_run(tw_store *store, steps_fn *steps, void *context, tw_error *error)
{
    transaction t = {store, .locks_fd = -1};
    tw_status status = transaction_commit(&t, 0, steps, context, error);
    transaction_close(&t);
    return status;
}
