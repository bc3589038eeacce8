#include "store/read/view.h"

#include "base/io.h"

#include <errno.h>
#include <sqlite3.h>
#include <unistd.h>

static _Thread_local bool must_not_wait;

static ssize_t read_for_sqlite(int fd, void *data, size_t size, off_t offset)
{
    if (!must_not_wait) {
        return pread(fd, data, size, offset);
    }
    errno = io_read_cached(fd, data, size, (uint64_t)offset);
    return errno == 0 ? (ssize_t)size : -1;
}

void view_prepare_process(void)
{
    /* Counting memory would take a lock that all threads share. */
    sqlite3_config(SQLITE_CONFIG_MEMSTATUS, 0);
    /* A VFS of our own would need a second descriptor, and closing that drops SQLite's locks. */
    sqlite3_vfs *vfs = sqlite3_vfs_find(NULL);
    vfs->xSetSystemCall(vfs, "pread", (sqlite3_syscall_ptr)read_for_sqlite);
    vfs->xSetSystemCall(vfs, "pread64", (sqlite3_syscall_ptr)read_for_sqlite);
}

void view_prepare_thread(void)
{
    must_not_wait = true;
}

tw_status view_open(view *v, const tw_store *store, tw_error *error)
{
    *v = (view){store};
    if (store->backend->catalog_is_remote) {
        return TW_OK;
    }
    TRY(store_connect(store, &v->catalog, error));
    TRY(catalog_begin(v->catalog, false, error));
    v->counter = catalog_commit_counter(v->catalog);
    catalog_set_timeout(v->catalog, 0);
    return catalog_end(v->catalog, TW_OK, error);
}

/* After a shared store's cache was wiped. This is rare enough to wait for. */
static tw_status follow_wipe(view *v)
{
    const tw_store *store = v->store;
    if (v->catalog && store_is_filled(store, v->catalog)) {
        return TW_OK;
    }
    view_close(v);
    must_not_wait = false;
    if (view_open(v, store, NULL) != TW_OK || !store_is_filled(store, v->catalog)) {
        view_close(v);
    }
    must_not_wait = true;
    return v->catalog ? TW_OK : TW_WOULD_WAIT;
}

tw_status view_catalog(view *v, catalog **c)
{
    if (v->store->backend->catalog_is_remote) {
        return TW_WOULD_WAIT;
    }
    TRY(follow_wipe(v));
    *c = v->catalog;
    view_rest_if_stale(v);
    if (v->open) {
        return TW_OK;
    }
    /* Read before the transaction starts, so that a commit in between is noticed next time. */
    v->seen = v->counter ? *v->counter : 0;
    v->open = catalog_begin(v->catalog, false, NULL) == TW_OK;
    return v->open ? TW_OK : TW_WOULD_WAIT;
}

void view_rest(view *v)
{
    if (v->open) {
        catalog_end(v->catalog, TW_OK, NULL);
        v->open = false;
    }
}

void view_rest_if_stale(view *v)
{
    if (!v->counter || *v->counter != v->seen) {
        view_rest(v);
    }
}

void view_close(view *v)
{
    view_rest(v);
    catalog_close(v->catalog);
    *v = (view){v->store};
}
