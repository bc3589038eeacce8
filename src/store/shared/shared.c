#include "store/shared/shared.h"

#include "base/fork.h"
#include "base/io.h"
#include "base/mounts.h"
#include "base/text.h"
#include "store/locks.h"
#include "store/shared/cached.h"
#include "store/shared/dump.h"
#include "store/shared/log.h"
#include "store/shared/marker.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

#define USAGE_NAME "usage"
#define FULL_BYTES MIB /* a disk with less than this free counts as full */
#define IDS_FIRST 4
#define IDS_MOST 256

static tw_status choose_folder(tw_store *store, const char *given, tw_error *error)
{
    const char *base = given && given[0] ? given : text_variable("TENSORWELL_CACHE_DIR");
    const char *rest = base                              ? ""
                       : text_variable("XDG_CACHE_HOME") ? "/tensorwell"
                                                         : "/.cache/tensorwell";
    base = base                              ? base
           : text_variable("XDG_CACHE_HOME") ? text_variable("XDG_CACHE_HOME")
                                             : text_variable("HOME");
    if (!base) {
        return fail(error, TW_INVALID, "a shared store needs a cache; set TENSORWELL_CACHE_DIR");
    }
    char path[PATH_MAX];
    char real[PATH_MAX];
    char type[64];
    snprintf(path, sizeof path, "%s%s", base, rest);
    int code = io_make_folders(path);
    code = code ? code : realpath(path, real) ? 0 : errno;
    if (code != 0) {
        memcpy(store->folder, path, sizeof path);
        return fail_errno(error, code, "cannot use %s as a cache", path);
    }
    if (mount_is_network("/proc/self/mounts", real, type, sizeof type)) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: a cache cannot be on a network file system (%s); set TENSORWELL_CACHE_DIR "
                    "to a local folder",
                    path, type);
    }
    char digits[2 * SHARED_ID_BYTES + 1] = "";
    hex_encode(store->shared->id, SHARED_ID_BYTES, digits);
    /* Each user has their own, as it holds the access keys. */
    int size = snprintf(store->folder, PATH_MAX - BACKEND_NAME_BYTES, "%s/store-%s-%u", real,
                        digits, geteuid());
    return size < PATH_MAX - BACKEND_NAME_BYTES ? TW_OK
                                                : fail_errno(error, ENAMETOOLONG, "%s", path);
}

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
    shared *sh = store->shared;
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
    shared *sh = store->shared;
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
    shared *sh = store->shared;
    pthread_mutex_lock(&sh->folder_mutex);
    tw_status status = is_linked(sh->catalog_fd) ? TW_OK : attach(store, error);
    pthread_mutex_unlock(&sh->folder_mutex);
    return status;
}

void shared_discard_catalog(const tw_store *store, unsigned generation)
{
    shared *sh = store->shared;
    pthread_mutex_lock(&sh->folder_mutex);
    if (generation == sh->generation &&
        lock_exclusive(store->locks_fd, LOCK_CREATE, NULL) == TW_OK) {
        if (is_linked(sh->catalog_fd)) {
            remove_catalog(store);
        }
        sh->synced_ns = 0;
        lock_release(store->locks_fd, LOCK_CREATE, 1);
    }
    pthread_mutex_unlock(&sh->folder_mutex);
}

static tw_status choose_limit(tw_store *store, uint64_t given, tw_error *error)
{
    shared *sh = store->shared;
    TRY(cached_choose_limit(&given, error));
    uint64_t free_bytes = 0;
    io_space(store->folder_fd, &free_bytes, &(uint64_t){0});
    sh->cache_bytes = given ? given : (free_bytes + *sh->cached_bytes) / 2;
    return TW_OK;
}

static void make_mutexes(shared *sh)
{
    pthread_mutex_t *all[] = {&sh->folder_mutex, &sh->sync_mutex, &sh->mutex, &sh->ids_mutex};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        pthread_mutex_init(all[i], NULL);
    }
}

/* To a store's callers, TW_NOT_FOUND means that it has not been made, not that some file is gone.
 */
static tw_status not_as_absence(tw_status status, tw_error *error)
{
    if (status != TW_NOT_FOUND) {
        return status;
    }
    if (error) {
        error->status = TW_IO;
    }
    return TW_IO;
}

static tw_status use_folder(tw_store *store, const char *folder, uint64_t cache_bytes,
                            tw_error *error)
{
    TRY(choose_folder(store, folder, error));
    TRY(shared_attach(store, error));
    TRY(choose_limit(store, cache_bytes, error));
    return store_sync(store, error);
}

/* SQLite reports some failures on a full disk as plain I/O errors. */
static bool found_disk_full(const tw_store *store, tw_status status)
{
    uint64_t free_bytes = 0;
    return status == TW_NO_SPACE ||
           (status == TW_IO && io_space(store->folder_fd, &free_bytes, &(uint64_t){0}) == 0 &&
            free_bytes < FULL_BYTES);
}

/* Keeps only the catalog, in a folder under `parent`. Others can write there, and the catalog holds
 * the access keys, so the folder must be this user's alone. */
static bool use_spare_folder(tw_store *store, const char *parent)
{
    char folder[PATH_MAX];
    struct stat info;
    snprintf(folder, sizeof folder, "%s/tensorwell-%u", parent, geteuid());
    mkdir(folder, S_IRWXU);
    if (lstat(folder, &info) != 0 || !S_ISDIR(info.st_mode) || info.st_uid != geteuid() ||
        (info.st_mode & (S_IRWXG | S_IRWXO))) {
        return false;
    }
    store_disconnect(store);
    io_close(&store->shared->catalog_fd);
    return use_folder(store, folder, 1, NULL) == TW_OK;
}

static tw_status open_cache(tw_store *store, const tw_store_options *options, tw_error *error)
{
    /* Numbers for replace_fd. */
    int code = io_open(AT_FDCWD, "/", O_PATH, &store->folder_fd);
    code = code ? code : io_open(AT_FDCWD, "/", O_PATH, &store->locks_fd);
    if (code != 0) {
        return fail_errno(error, code, "%s", store->name);
    }
    tw_status status = use_folder(store, options->cache_dir, options->cache_bytes, error);
    if (!found_disk_full(store, status)) {
        return status;
    }
    char full[PATH_MAX];
    snprintf(full, sizeof full, "%s", store->folder);
    const char *temporary = text_variable("TMPDIR");
    if (!use_spare_folder(store, temporary ? temporary : "/tmp") &&
        !use_spare_folder(store, "/dev/shm")) {
        return status;
    }
    cached_pause(store, INT64_MAX, full, ENOSPC);
    return TW_OK;
}

tw_status shared_open(tw_store *store, const char *address, const tw_store_options *options,
                      tw_error *error)
{
    shared *sh = store->shared = calloc(1, sizeof *sh);
    if (!sh) {
        return fail_memory(error);
    }
    make_mutexes(sh);
    sh->catalog_fd = -1;
    store->segment_bytes = SHARED_SEGMENT_BYTES;
    TRY(not_as_absence(backend_open(&sh->backend, address, error), error));
    store->name = sh->backend.address;
    TRY(marker_open(sh, options->create, store->writable, error));
    return not_as_absence(open_cache(store, options, error), error);
}

void shared_close(tw_store *store)
{
    shared *sh = store->shared;
    if (sh->has_committed) {
        snapshot_if_due(store, &(task){0}, NULL);
    }
    store_disconnect(store);
    if (sh->cached_bytes) {
        munmap((void *)sh->cached_bytes, sizeof *sh->cached_bytes);
    }
    io_close(&sh->catalog_fd);
    backend_close(&sh->backend);
    buffer_free(&sh->keys);
    free(sh);
}

tw_status shared_after_fork(const tw_store *store, tw_error *error)
{
    make_mutexes(store->shared);
    return backend_after_fork(&store->shared->backend, error);
}

tw_status shared_random(void *bytes, size_t size, tw_error *error)
{
    return getrandom(bytes, size, 0) == (ssize_t)size
               ? TW_OK
               : fail(error, TW_IO, "the kernel gives no random bytes");
}

static tw_status reserve_ids(void *context, catalog *c, tw_error *error)
{
    shared *sh = context;
    int64_t last = 0;
    TRY(catalog_fact(c, FACT_NEXT_SEGMENT, &last, NULL, error));
    if (last + sh->ids_block >= UINT32_MAX) {
        return fail(error, TW_NO_SPACE, "%s: the store has used up its segment ids",
                    sh->backend.address);
    }
    sh->next_id = (uint32_t)last + 1;
    return catalog_set_fact(c, FACT_NEXT_SEGMENT, last + sh->ids_block, (slice){0}, error);
}

tw_status shared_next_segment(tw_store *store, uint32_t *id, tw_error *error)
{
    shared *sh = store->shared;
    pthread_mutex_lock(&sh->ids_mutex);
    tw_status status = shared_attach(store, error);
    if (status == TW_OK && sh->ids_left == 0) {
        sh->ids_block = (uint32_t)clamp(2 * (uint64_t)sh->ids_block, IDS_FIRST, IDS_MOST);
        status = store_change(store, reserve_ids, sh, error);
        sh->ids_left = status == TW_OK ? sh->ids_block : 0;
    }
    if (status == TW_OK) {
        *id = sh->next_id++;
        sh->ids_left--;
    }
    pthread_mutex_unlock(&sh->ids_mutex);
    return status;
}
