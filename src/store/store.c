#include "store/store.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/io.h"
#include "store/catalog/ledger.h"
#include "store/catalog/replica.h"
#include "store/drives.h"
#include "store/locks.h"

#include <errno.h>

/* Longer than SQLite sleeps between two tries for its lock. */
#define YIELD_MS 150

tw_status store_check_process(const tw_store *store, tw_error *error)
{
    return store->fork_generation == fork_generation() ? TW_OK : fail_inherited(error, "a store");
}

tw_status store_check_writable(const tw_store *store, tw_error *error)
{
    TRY(store_check_process(store, error));
    if (!store->writable) {
        return fail(error, TW_DENIED, "%s: the store was opened for reading only", store->name);
    }
    return TW_OK;
}

tw_status store_open_locks(const tw_store *store, int *fd, tw_error *error)
{
    if (store->backend->replicated) {
        TRY(store->backend->attach(store, error));
    }
    return locks_open(store->folder_fd, true, fd, error);
}

tw_status store_sync_since(tw_store *store, int64_t since_ns, tw_error *error)
{
    return store_is_synced(store, since_ns) ? TW_OK : store->backend->sync(store, since_ns, error);
}

tw_status store_sync(tw_store *store, tw_error *error)
{
    return store_sync_since(store, monotonic_ns(), error);
}

tw_status store_connect(const tw_store *store, catalog **c, tw_error *error)
{
    return store->backend->connect(store, c, error);
}

static bool store_is_current(const tw_store *store, const catalog *c)
{
    return !store->backend->replicated || store->backend->is_current(store, c, false);
}

tw_status store_borrow(tw_store *store, catalog **c, tw_error *error)
{
    pthread_mutex_lock(&store->mutex);
    *c = store->idle_count > 0 ? store->idle[--store->idle_count] : NULL;
    pthread_mutex_unlock(&store->mutex);
    if (*c && !store_is_current(store, *c)) {
        catalog_close(*c);
        *c = NULL;
    }
    return *c ? TW_OK : store_connect(store, c, error);
}

void store_return(tw_store *store, catalog *c)
{
    if (store->backend->replicated && catalog_is_damaged(c)) {
        store->backend->discard(store, c);
    }
    pthread_mutex_lock(&store->mutex);
    if (store->idle_count < STORE_IDLE_CATALOGS) {
        store->idle[store->idle_count++] = c;
        c = NULL;
    }
    pthread_mutex_unlock(&store->mutex);
    catalog_close(c);
}

void store_disconnect(tw_store *store)
{
    pthread_mutex_lock(&store->mutex);
    while (store->idle_count > 0) {
        catalog_close(store->idle[--store->idle_count]);
    }
    if (!store->committing) {
        catalog_close(store->commit_catalog);
        store->commit_catalog = NULL;
    }
    pthread_mutex_unlock(&store->mutex);
}

static tw_status lock_catalog(int locks_fd, catalog *c, tw_error *error)
{
    /* SQLite has no queue for its lock. This asks a busy server to leave it free for a moment. */
    lock_shared(locks_fd, LOCK_WAITING, 1, NULL);
    tw_status status = catalog_begin(c, true, error);
    lock_release(locks_fd, LOCK_WAITING, 1);
    return status;
}

tw_status store_begin_unsynced(tw_store *store, bool write, catalog **c, tw_error *error)
{
    TRY(store_borrow(store, c, error));
    tw_status status =
        write ? lock_catalog(store->locks_fd, *c, error) : catalog_begin(*c, false, error);
    if (status != TW_OK) {
        store_return(store, *c);
    }
    return status;
}

tw_status store_begin(tw_store *store, bool write, catalog **c, tw_error *error)
{
    TRY(store_check_process(store, error));
    for (;;) {
        TRY(store_sync_since(store, SYNC_ANY_TIME, error));
        TRY(store_begin_unsynced(store, write, c, error));
        if (store_is_filled(store, *c)) {
            return TW_OK;
        }
        store_end(store, *c, TW_CANCELLED, NULL);
    }
}

tw_status store_end(tw_store *store, catalog *c, tw_status status, tw_error *error)
{
    status = catalog_end(c, status, error);
    if (store->backend->replicated && status == TW_CORRUPT) {
        store->backend->discard(store, c);
    }
    store_return(store, c);
    return status;
}

/* ---- Group commit ----
 *
 * Requests wait in a queue. When no commit is under way, a waiting thread becomes the *leader*. It
 * takes the whole queue as a *group*, runs its changes in one transaction, and commits.
 *
 *     Another node commits first   The leader catches up, and runs the group again.
 *     A change fails               Only that request fails. The rest go back into the queue.
 *     The commit fails             The whole group fails. */

/* Commits keep to one connection, since a commit empties the page caches of all others. */
static tw_status connect_leader(tw_store *store, tw_error *error)
{
    catalog **c = &store->commit_catalog;
    if (*c && store_is_current(store, *c)) {
        return TW_OK;
    }
    catalog_close(*c);
    TRY(store_borrow(store, c, error));
    return store->commits_often ? catalog_tune_for_writes(*c, error) : TW_OK;
}

static tw_status try_group(tw_store *store, commit_request *group, attempts *tries,
                           commit_request **failed, tw_error *error)
{
    const store_backend *backend = store->backend;
    if (backend->replicated) {
        TRY(backend->prepare(store, tries, error));
    }
    TRY(connect_leader(store, error));
    for (int i = 0;
         store->commits_often && i < YIELD_MS && lock_is_held(store->locks_fd, LOCK_WAITING); i++) {
        sleep_ns(NS_PER_MS);
    }
    catalog *c = store->commit_catalog;
    TRY(lock_catalog(store->locks_fd, c, error));
    if (!store_is_filled(store, c)) {
        /* The replica was wiped just now. */
        catalog_end(c, TW_CANCELLED, NULL);
        tries->again = true;
        return TW_OK;
    }
    tw_status status = TW_OK;
    for (commit_request *r = group; r && status == TW_OK; r = r->next) {
        status = r->change(r->context, c, error);
        *failed = status == TW_OK ? NULL : r;
    }
    if (status == TW_OK) {
        status = ledger_close(c, error);
    }
    return backend->commit(store, c, status, tries, error);
}

static tw_status commit_group(tw_store *store, commit_request *group, commit_request **failed,
                              tw_error *error)
{
    attempts tries = {.fresh = true};
    for (const commit_request *r = group; r; r = r->next) {
        tries.fresh &= r->synced;
    }
    tw_status status = TW_OK;
    do {
        status = try_group(store, group, &tries, failed, error);
    } while (status == TW_OK && tries.again);
    catalog *c = store->commit_catalog;
    if (store->backend->replicated && c && catalog_is_damaged(c)) {
        store->backend->discard(store, c);
    }
    return status;
}

static void enqueue(tw_store *store, commit_request *request)
{
    commit_request **last = &store->commit_queue;
    while (*last) {
        last = &(*last)->next;
    }
    *last = request;
    request->next = NULL;
}

/* Called, and returns, with the store's mutex held. */
static void lead(tw_store *store)
{
    commit_request *group = store->commit_queue;
    store->commit_queue = NULL;
    store->committing = true;
    pthread_mutex_unlock(&store->mutex);

    tw_error outcome = {0};
    commit_request *failed = NULL;
    outcome.status = commit_group(store, group, &failed, &outcome);

    pthread_mutex_lock(&store->mutex);
    while (group) {
        commit_request *r = group;
        group = r->next;
        r->done = !failed || r == failed;
        if (!r->done) {
            enqueue(store, r);
        } else if (outcome.status != TW_OK) {
            r->status = error_copy(r->error, &outcome);
        }
    }
    store->committing = false;
    pthread_cond_broadcast(&store->commit_done);
}

tw_status store_commit(tw_store *store, commit_request *request, tw_error *error)
{
    TRY(store_check_process(store, error));
    request->error = error;
    pthread_mutex_lock(&store->mutex);
    enqueue(store, request);
    while (!request->done) {
        if (store->committing) {
            pthread_cond_wait(&store->commit_done, &store->mutex);
        } else {
            lead(store);
        }
    }
    pthread_mutex_unlock(&store->mutex);
    return request->status;
}

/* ---- Pins, room and buckets ---- */

tw_status store_pin(tw_store *store, int *fd, tw_error *error)
{
    TRY(locks_open(store->folder_fd, false, fd, error));
    return lock_shared(*fd, LOCK_PINNED(0), LOCK_SEGMENTS, error);
}

void store_unpin(int fd, uint64_t first, uint64_t end)
{
    lock_release(fd, LOCK_PINNED(first), end - first);
}

tw_status store_check_room(const tw_store *store, uint64_t size, tw_error *error)
{
    drive d = {DRIVE_HOME};
    if (store_is_remote(store) || io_space(store->folder_fd, &d.free_bytes, &d.total_bytes) != 0 ||
        d.total_bytes == 0 || MAX(size, 1) <= drive_room(&d)) {
        return TW_OK;
    }
    uint64_t room = drives_stamp(store->folder_fd) ? drives_room(store->folder_fd) : 0;
    return MAX(size, 1) <= room ? TW_OK : fail_errno(error, ENOSPC, "%s", store->folder);
}

tw_status store_check_catalog(tw_store *store, task *t, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    return store_end(store, c, catalog_check(c, t, error), error);
}

tw_status store_buckets(tw_store *store, buffer *buckets, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    return store_end(store, c, catalog_buckets(c, buckets, error), error);
}

static tw_status read_totals(catalog *c, slice name, bucket_totals *totals, tw_error *error)
{
    bucket_info bucket;
    TRY(catalog_bucket(c, name, &bucket, error));
    return ledger_read_totals(c, name, &bucket, totals, error);
}

tw_status store_bucket_totals(tw_store *store, slice bucket, bucket_totals *totals, tw_error *error)
{
    catalog *c = NULL;
    TRY(store_begin(store, false, &c, error));
    return store_end(store, c, read_totals(c, bucket, totals, error), error);
}
