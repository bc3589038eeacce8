#include "store/shared/shared.h"

#include "base/fork.h"
#include "base/io.h"
#include "store/locks.h"

#include <errno.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#define USAGE_NAME "usage"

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
