#include "store/store.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/io.h"
#include "store/catalog/replica.h"
#include "store/locks.h"

#include <errno.h>

/* Left free on the disk, or on a small one an eighth of it. */
#define SPARE_BYTES (128 * MIB)
#define SPARE_DIVISOR 8

tw_status store_check_process(const tw_store *store, tw_error *error)
{
    return store->fork_generation == fork_generation() ? TW_OK : fail_inherited(error, "a store");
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

tw_status store_prepare_commit(tw_store *store, const catalog *c, attempts *tries, bool *usable,
                               tw_error *error)
{
    if (store->backend->replicated) {
        if (c && catalog_is_damaged(c)) {
            store->backend->discard(store, c);
        }
        TRY(store->backend->prepare(store, tries, error));
    }
    *usable = c && store_is_current(store, c);
    return TW_OK;
}

tw_status store_begin_commit(const tw_store *store, int locks_fd, catalog *c, tw_error *error)
{
    TRY(lock_catalog(locks_fd, c, error));
    if (!store_is_filled(store, c)) {
        catalog_end(c, TW_CANCELLED, NULL);
        return fail(error, TW_IO, "%s was wiped just now; try again", store->folder);
    }
    catalog_start_recording(c);
    return TW_OK;
}

tw_status store_change(tw_store *store, store_change_fn *change, void *context, tw_error *error)
{
    attempts tries = {0};
    do {
        catalog *c = NULL;
        TRY(store_prepare_commit(store, NULL, &tries, &(bool){false}, error));
        TRY(store_begin(store, true, &c, error));
        catalog_start_recording(c);
        tw_status status =
            store->backend->commit(store, c, change(context, c, error), &tries, error);
        store_return(store, c);
        TRY(status);
    } while (tries.again);
    return TW_OK;
}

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
    uint64_t free_bytes = 0;
    uint64_t total_bytes = 0;
    if (!store_is_remote(store) && io_space(store->folder_fd, &free_bytes, &total_bytes) == 0 &&
        total_bytes > 0 && size + MIN(SPARE_BYTES, total_bytes / SPARE_DIVISOR) > free_bytes) {
        return fail_errno(error, ENOSPC, "%s", store->folder);
    }
    return TW_OK;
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
