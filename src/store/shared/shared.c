#include "store/shared/shared.h"

#include "base/fork.h"
#include "base/interrupt.h"
#include "base/io.h"
#include "store/locks.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define USAGE_NAME "usage"

/* A loser pauses for up to so many tries' time. A server's clients are waiting, and it carries many
 * writes in each commit, so it stays eager. */
#define FIRST_WINDOW 8
#define FIRST_WINDOW_OF_SAVES 32 /* which tend to come in crowds */
#define WINDOW_GROWTH 4
#define WINDOW_MAX 512
#define SERVER_WINDOW 2
#define PAUSE_MAX_NS (20 * NS_PER_S)

/* Other threads use the descriptor's number, so that stays. */
static int replace_fd(int kept, int *fresh)
{
    fork_guard_enter();
    int code = dup3(*fresh, kept, O_CLOEXEC) < 0 ? errno : 0;
    fork_set_private(kept, fork_is_private(*fresh));
    fork_guard_leave();
    io_close(fresh);
    return code;
}

static int map_usage(const tw_store *store)
{
    shared *sh = shared_of(store);
    int fd = -1;
    int code = io_open(store->folder_fd, USAGE_NAME, O_RDWR | O_CREAT, &fd);
    code = code ? code : posix_fallocate(fd, 0, sizeof *sh->cached_bytes);
    void *at =
        code ? MAP_FAILED
             : mmap((void *)sh->cached_bytes, sizeof *sh->cached_bytes, PROT_READ | PROT_WRITE,
                    MAP_SHARED | (sh->cached_bytes ? MAP_FIXED : 0), fd, 0);
    code = code || at != MAP_FAILED ? code : errno;
    if (code == 0 && !sh->cached_bytes) {
        sh->cached_bytes = at;
    }
    io_close(&fd);
    return code;
}

static int make_folder(const tw_store *store)
{
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%.*s/", (int)(strrchr(store->folder, '/') - store->folder),
             store->folder);
    int fd = -1;
    int code = io_make_folders(parent);
    code = code || mkdir(store->folder, S_IRWXU) == 0 || errno == EEXIST ? code : errno;
    code = code ? code : io_open(AT_FDCWD, store->folder, O_RDONLY | O_DIRECTORY, &fd);
    code = code ? code : replace_fd(store->folder_fd, &fd);
    code = code ? code : io_open(store->folder_fd, LOCKS_NAME, O_RDWR | O_CREAT, &fd);
    code = code ? code : replace_fd(store->locks_fd, &fd);
    code = code ? code : map_usage(store);
    code = code ? code : io_make_folder(store->folder_fd, SEGMENTS_NAME);
    return code == EEXIST ? 0 : code;
}

/* The side files first: they must never meet another catalog. */
static void remove_catalog(const tw_store *store)
{
    io_unlink(store->folder_fd, CATALOG_NAME "-wal");
    io_unlink(store->folder_fd, CATALOG_NAME "-shm");
    io_unlink(store->folder_fd, CATALOG_NAME);
}

static tw_status make_catalog(const tw_store *store, tw_error *error)
{
    if (faccessat(store->folder_fd, CATALOG_NAME, F_OK, 0) != 0) {
        remove_catalog(store);
    }
    catalog *c = NULL;
    tw_status status = catalog_open(store->folder, true, &c, error);
    status = status == TW_OK ? catalog_create_shared(c, error) : status;
    catalog_close(c);
    return status;
}

static bool is_linked(int fd)
{
    struct stat info;
    return fd >= 0 && io_stat(fd, &info) == 0 && info.st_nlink > 0;
}

static tw_status attach(const tw_store *store, tw_error *error)
{
    shared *sh = shared_of(store);
    int code = make_folder(store);
    if (code != 0) {
        return fail_errno(error, code, "cannot use %s as a cache", store->folder);
    }
    if (sh->catalog[0]) {
        /* No replica shows whether the folder has been wiped, so another file does. */
        io_close(&sh->catalog_fd);
        io_open(store->folder_fd, USAGE_NAME, O_PATH, &sh->catalog_fd);
        remove_catalog(store);
        return TW_OK;
    }
    TRY(lock_exclusive(store->locks_fd, LOCK_CREATE, error));
    tw_status status = make_catalog(store, error);
    if (status == TW_CORRUPT) {
        remove_catalog(store);
        status = make_catalog(store, error);
    }
    /* Closing any other kind of descriptor would drop SQLite's locks. */
    io_close(&sh->catalog_fd);
    if (status == TW_OK) {
        io_open(store->folder_fd, CATALOG_NAME, O_PATH, &sh->catalog_fd);
    }
    lock_release(store->locks_fd, LOCK_CREATE, 1);
    sh->generation++;
    return status;
}

tw_status shared_attach(const tw_store *store, tw_error *error)
{
    shared *sh = shared_of(store);
    pthread_mutex_lock(&sh->folder_mutex);
    tw_status status = is_linked(sh->catalog_fd) ? TW_OK : attach(store, error);
    pthread_mutex_unlock(&sh->folder_mutex);
    return status;
}

void shared_discard_catalog(const tw_store *store, const catalog *c)
{
    shared *sh = shared_of(store);
    pthread_mutex_lock(&sh->folder_mutex);
    if (catalog_generation(c) == sh->generation &&
        lock_exclusive(store->locks_fd, LOCK_CREATE, NULL) == TW_OK) {
        if (is_linked(sh->catalog_fd)) {
            remove_catalog(store);
        }
        sh->synced_ns = 0;
        lock_release(store->locks_fd, LOCK_CREATE, 1);
    }
    pthread_mutex_unlock(&sh->folder_mutex);
}

void shared_init_mutexes(shared *sh)
{
    pthread_mutex_t *all[] = {&sh->folder_mutex, &sh->sync_mutex, &sh->mutex, &sh->ids_mutex};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        pthread_mutex_init(all[i], NULL);
    }
}

tw_status shared_read_keys(shared *sh, catalog *c, tw_error *error)
{
    int64_t version = 0;
    TRY(catalog_fact(c, FACT_KEYS, &version, NULL, error));
    pthread_mutex_lock(&sh->mutex);
    tw_status status = TW_OK;
    if (version > sh->keys_version || (sh->catalog[0] && version != sh->keys_version)) {
        status = catalog_fact(c, FACT_KEYS, &version, &sh->keys, error);
        sh->keys_version = status == TW_OK ? version : 0;
    }
    pthread_mutex_unlock(&sh->mutex);
    return status;
}

tw_status shared_sync(tw_store *store, int64_t since_ns, catch_up_fn *catch_up, size_t expected,
                      tw_error *error)
{
    shared *sh = shared_of(store);
    int64_t asked_ns = since_ns > SYNC_ANY_TIME ? since_ns : monotonic_ns();
    pthread_mutex_lock(&sh->sync_mutex);
    /* Those who waited through a failure share it, or each would wait as long again. */
    tw_status status = store_is_synced(store, since_ns) ? TW_OK
                       : sh->failed_ns >= asked_ns      ? sh->failure.status
                                                        : TW_WOULD_WAIT;
    if (status == TW_WOULD_WAIT) {
        int64_t start_ns = monotonic_ns();
        status = sh->failure.status = catch_up(store, expected, &sh->failure);
        sh->synced_ns = status == TW_OK ? start_ns : sh->synced_ns;
        sh->failed_ns = status == TW_OK || status == TW_CANCELLED ? 0 : monotonic_ns();
    }
    status = status == TW_OK ? TW_OK : error_copy(error, &sh->failure);
    pthread_mutex_unlock(&sh->sync_mutex);
    return status;
}

tw_status shared_back_off(const tw_store *store, attempts *tries, int64_t unit_ns, tw_error *error)
{
    const shared *sh = shared_of(store);
    int64_t now_ns = monotonic_ns();
    int64_t patience_ns = prefix_patience_ns(&sh->s3);
    /* A try that took longer has waited for an outage, not for other nodes. */
    tries->lost_ns += MIN(now_ns - tries->started_ns, patience_ns / 2);
    tries->started_ns = now_ns;
    if (tries->lost_ns > 2 * patience_ns + sh->s3.client->outage_ns) {
        return fail(error, TW_IO, "%s: other nodes have won every commit for %.3g s; try again",
                    sh->s3.address, (double)tries->lost_ns / NS_PER_S);
    }
    int64_t window = store->saves ? FIRST_WINDOW_OF_SAVES : FIRST_WINDOW;
    for (unsigned i = 0; i < tries->losses && window < WINDOW_MAX; i++) {
        window *= WINDOW_GROWTH;
    }
    tries->losses++;
    window = store->commits_often ? SERVER_WINDOW : window;
    uint64_t window_ns = (uint64_t)MIN(window * MIN(unit_ns, NS_PER_S), PAUSE_MAX_NS) + 1;
    int64_t until_ns = now_ns + (int64_t)(mix64((uint64_t)now_ns) % window_ns);
    for (; now_ns < until_ns; now_ns = monotonic_ns()) {
        TRY(interrupt_pause(MIN(until_ns - now_ns, 100 * NS_PER_MS), error));
    }
    return TW_OK;
}
