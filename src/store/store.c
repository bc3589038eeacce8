#include "store/store.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/io.h"
#include "base/links.h"
#include "base/mounts.h"
#include "base/options.h"
#include "store/format/segment.h"
#include "store/local/permissions.h"
#include "store/local/recovery.h"
#include "store/locks.h"
#include "store/shared/log.h"

#include <dirent.h>
#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define SEGMENT_BYTES GIB
/* Left free on the disk, or on a small one an eighth of it. */
#define SPARE_BYTES (128 * MIB)
#define SPARE_DIVISOR 8

static tw_status choose_folder(const char *given, char folder[PATH_MAX], tw_error *error)
{
    const struct {
        const char *base;
        const char *rest;
    } choices[] = {
        {given, ""},
        {getenv("TENSORWELL_STORE"), ""},
        {getenv("XDG_DATA_HOME"), "/tensorwell"},
        {getenv("HOME"), "/.local/share/tensorwell"},
    };
    if (given && !given[0]) {
        return fail(error, TW_INVALID, "the store's folder is an empty string");
    }
    for (size_t i = 0; i < COUNT_OF(choices); i++) {
        const char *base = choices[i].base;
        if (!base || !base[0]) {
            continue;
        }
        if (strstr(base, "://") && !s3_is_address(base)) {
            return fail(error, TW_UNSUPPORTED,
                        "%s: a store must be a local folder, or s3://bucket/prefix", base);
        }
        if (snprintf(folder, PATH_MAX, "%s%s", base, choices[i].rest) >= PATH_MAX) {
            return fail_errno(error, ENAMETOOLONG, "%s", base);
        }
        return TW_OK;
    }
    return fail(error, TW_INVALID, "no store is named; set TENSORWELL_STORE to a folder");
}

/* Looks at the nearest folder that exists, so that a refusal leaves nothing behind. */
static tw_status refuse_network(const char *folder, tw_error *error)
{
    char path[PATH_MAX];
    char real[PATH_MAX] = "/";
    char type[64];
    snprintf(path, sizeof path, "%s", folder);
    for (char *at = path; !realpath(at, real) && errno == ENOENT && strcmp(at, ".") != 0;) {
        at = dirname(at);
    }
    if (mount_is_network("/proc/self/mounts", real, type, sizeof type)) {
        return fail(error, TW_UNSUPPORTED,
                    "%s: cannot write a store on a network file system (%s), where the catalog's "
                    "locks do not hold; use a local disk, and share it with `tensorwell serve`; "
                    "or keep it in an S3 engine, with `--store s3://...`",
                    folder, type);
    }
    return TW_OK;
}

static tw_status fail_no_store(const char *folder, tw_error *error)
{
    return fail(error, TW_NOT_FOUND, "%s: there is no store here; `tensorwell import` makes one",
                folder);
}

static bool has_file(const tw_store *store, const char *name)
{
    return faccessat(store->folder_fd, name, F_OK, AT_SYMLINK_NOFOLLOW) == 0 || errno != ENOENT;
}

/* It is made only once the way to it is durable. */
static bool has_catalog(const char *folder)
{
    char path[PATH_MAX + sizeof CATALOG_NAME];
    snprintf(path, sizeof path, "%s/" CATALOG_NAME, folder);
    return access(path, F_OK) == 0;
}

static tw_status open_folder(tw_store *store, const char *given, const tw_store_options *options,
                             tw_error *error)
{
    char folder[PATH_MAX];
    bool create = options->create;
    TRY(choose_folder(given, folder, error));
    if (s3_is_address(folder)) {
        return shared_open(store, folder, options, error);
    }
    if (store->writable) {
        TRY(refuse_network(folder, error));
    }
    int code = 0;
    if (create && !has_catalog(folder)) {
        TRY(path_check_links(folder, error));
        code = io_make_durable_folders(folder);
    }
    if (code == 0) {
        code = realpath(folder, store->folder) ? 0 : errno;
    }
    if (code == 0) {
        code = io_open(AT_FDCWD, store->folder, O_RDONLY | O_DIRECTORY, &store->folder_fd);
    }
    if (code == 0 && !create && !has_file(store, CATALOG_NAME) && !has_file(store, SEGMENTS_NAME)) {
        code = ENOENT;
    }
    if (code == ENOENT) {
        TRY(path_check_links(folder, error));
        return fail_no_store(folder, error);
    }
    if (code != 0) {
        return fail_errno(error, code, "cannot open the store in %s", folder);
    }
    tw_status status = locks_open(store->folder_fd, store->writable, &store->locks_fd, error);
    if (status == TW_OK) {
        store_grant_group_common(store);
        status = recovery_enter(store, error);
    }
    if (status != TW_OK) {
        error_prefix(error, "%s", folder);
    }
    return status;
}

tw_status store_open_folder(const char *folder, const tw_store_options *options, tw_store **opened,
                            tw_error *error)
{
    *opened = NULL;
    tw_store *store = malloc(sizeof *store);
    if (!store) {
        return fail_memory(error);
    }
    *store = (tw_store){
        .name = store->folder,
        .folder_fd = -1,
        .locks_fd = -1,
        .writable = options->write || options->create,
        .fork_generation = fork_generation(),
        .segment_bytes = SEGMENT_BYTES,
        .mutex = PTHREAD_MUTEX_INITIALIZER,
        .commit_done = PTHREAD_COND_INITIALIZER,
    };
    tw_status status = open_folder(store, folder, options, error);
    if (status != TW_OK) {
        tw_store_close(store);
        return status;
    }
    *opened = store;
    return TW_OK;
}

tw_status store_check_process(const tw_store *store, tw_error *error)
{
    return store->fork_generation == fork_generation() ? TW_OK : fail_inherited(error, "a store");
}

tw_status store_sync(tw_store *store, tw_error *error)
{
    return store->shared ? log_sync(store, monotonic_ns(), error) : TW_OK;
}

tw_status store_connect(const tw_store *store, catalog **c, tw_error *error)
{
    if (!store->shared) {
        return catalog_open(store->folder, store->writable, c, error);
    }
    TRY(shared_attach(store, error));
    unsigned generation = store->shared->generation;
    TRY(catalog_open(store->folder, false, c, error));
    /* A commit holds the catalog's lock while it waits out an outage. */
    int64_t outage_ms = store->shared->backend.client->outage_ns / NS_PER_MS;
    catalog_set_timeout(*c, CATALOG_TIMEOUT_MS + (int)outage_ms);
    tw_status status = catalog_use_as_copy(*c, generation, error);
    if (status != TW_OK) {
        catalog_close(*c);
        *c = NULL;
    }
    return status;
}

bool store_is_current(const tw_store *store, const catalog *c)
{
    return !store->shared || catalog_generation(c) == store->shared->generation;
}

static tw_status borrow_catalog(tw_store *store, catalog **c, tw_error *error)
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

static void return_catalog(tw_store *store, catalog *c)
{
    if (store->shared && catalog_is_damaged(c)) {
        shared_discard_catalog(store, catalog_generation(c));
    }
    pthread_mutex_lock(&store->mutex);
    if (store->idle_count < STORE_IDLE_CATALOGS) {
        store->idle[store->idle_count++] = c;
        c = NULL;
    }
    pthread_mutex_unlock(&store->mutex);
    catalog_close(c);
}

static tw_status create_catalog(tw_store *store, tw_error *error)
{
    int code = io_make_folder(store->folder_fd, SEGMENTS_NAME);
    if (code != 0 && code != EEXIST) {
        return fail_errno(error, code, "cannot create %s/" SEGMENTS_NAME, store->folder);
    }
    catalog *c = NULL;
    TRY(borrow_catalog(store, &c, error));
    tw_status status = catalog_begin_create(c, error);
    /* A folder that was there already may be where a drive with segments is to be mounted. */
    if (status == TW_OK && code == EEXIST) {
        status = catalog_skip_segment_ids(c, 0, error);
    }
    TRY(store_end(store, c, status, error));
    code = io_sync_folder(store->folder_fd, ".");
    return code ? fail_errno(error, code, "cannot sync %s", store->folder) : TW_OK;
}

static tw_status read_version(tw_store *store, int *version, tw_error *error)
{
    *version = 0;
    if (!has_file(store, CATALOG_NAME)) {
        return TW_OK;
    }
    catalog *c = NULL;
    TRY(borrow_catalog(store, &c, error));
    tw_status status = catalog_version(c, version, error);
    return_catalog(store, c);
    return status;
}

static tw_status find_or_create_catalog(tw_store *store, bool create, tw_error *error)
{
    int version = 0;
    TRY(read_version(store, &version, error));
    if (version > 0) {
        return TW_OK;
    }
    buffer ids = {0};
    tw_status status = store_segment_files(store, &ids, error);
    bool has_segments = ids.size > 0;
    buffer_free(&ids);
    TRY(status);
    if (!has_segments) {
        return create ? create_catalog(store, error) : fail_no_store(store->folder, error);
    }
    /* Another process may have created the store and written to it just now. If not, a new
     * catalog here would hide the objects in these segments. */
    TRY(read_version(store, &version, error));
    return version > 0 ? TW_OK
                       : fail(error, TW_CORRUPT,
                              "%s: the store has segments but no catalog; run `tensorwell check "
                              "--repair`",
                              store->folder);
}

tw_status store_open_catalog(tw_store *store, bool create, tw_error *error)
{
    if (store->shared) {
        return TW_OK;
    }
    if (!create) {
        return find_or_create_catalog(store, false, error);
    }
    TRY(lock_exclusive(store->locks_fd, LOCK_CREATE, error));
    tw_status status = find_or_create_catalog(store, true, error);
    store_grant_group_common(store);
    lock_release(store->locks_fd, LOCK_CREATE, 1);
    return status;
}

tw_status tw_store_open(const char *folder, const tw_store_options *options, tw_store **store,
                        tw_error *error)
{
    *store = NULL;
    tw_store_options given;
    TRY(options_read(&given, options, error));
    TRY(store_open_folder(folder, &given, store, error));
    tw_status status = store_open_catalog(*store, given.create, error);
    if (status != TW_OK) {
        tw_store_close(*store);
        *store = NULL;
    }
    return status;
}

void store_disconnect(tw_store *store)
{
    pthread_mutex_lock(&store->mutex);
    while (store->idle_count > 0) {
        catalog_close(store->idle[--store->idle_count]);
    }
    pthread_mutex_unlock(&store->mutex);
}

void tw_store_close(tw_store *store)
{
    if (!store) {
        return;
    }
    /* In a child, the handles that were made from it need it still, to learn where they are. */
    if (store->fork_generation != fork_generation()) {
        io_close(&store->locks_fd);
        return;
    }
    if (store->shared) {
        shared_close(store);
    }
    store_disconnect(store);
    /* A repair may have made a new catalog. */
    store_grant_group_common(store);
    io_close(&store->locks_fd);
    io_close(&store->folder_fd);
    free(store);
}

tw_status store_lock_catalog(int locks_fd, catalog *c, tw_error *error)
{
    /* SQLite has no queue for its lock. This asks a busy server to leave it free for a moment. */
    lock_shared(locks_fd, LOCK_WAITING, 1, NULL);
    tw_status status = catalog_begin(c, true, error);
    lock_release(locks_fd, LOCK_WAITING, 1);
    return status;
}

tw_status store_begin_unsynced(tw_store *store, bool write, catalog **c, tw_error *error)
{
    TRY(borrow_catalog(store, c, error));
    tw_status status =
        write ? store_lock_catalog(store->locks_fd, *c, error) : catalog_begin(*c, false, error);
    if (status != TW_OK) {
        return_catalog(store, *c);
    }
    return status;
}

tw_status store_begin(tw_store *store, bool write, catalog **c, tw_error *error)
{
    TRY(store_check_process(store, error));
    for (;;) {
        TRY(store->shared ? log_sync(store, LOG_ANY_TIME, error) : TW_OK);
        TRY(store_begin_unsynced(store, write, c, error));
        if (!store->shared || log_has_filled(store->shared, *c)) {
            return TW_OK;
        }
        store_end(store, *c, TW_CANCELLED, NULL);
    }
}

tw_status store_end(tw_store *store, catalog *c, tw_status status, tw_error *error)
{
    status = catalog_end(c, status, error);
    if (store->shared && status == TW_CORRUPT) {
        shared_discard_catalog(store, catalog_generation(c));
    }
    return_catalog(store, c);
    return status;
}

tw_status store_change(tw_store *store, store_change_fn *change, void *context, tw_error *error)
{
    catalog *c = NULL;
    if (!store->shared) {
        TRY(store_begin(store, true, &c, error));
        return store_end(store, c, change(context, c, error), error);
    }
    attempts tries = {0};
    do {
        TRY(log_prepare(store, &tries, error));
        TRY(store_begin(store, true, &c, error));
        catalog_start_recording(c);
        tw_status status = log_commit(store, c, change(context, c, error), &tries, error);
        return_catalog(store, c);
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
    if (!store->shared && io_space(store->folder_fd, &free_bytes, &total_bytes) == 0 &&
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

int segment_id_compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

tw_status store_segment_files(const tw_store *store, buffer *ids, tw_error *error)
{
    struct dirent **entries = NULL;
    int count = scandirat(store->folder_fd, SEGMENTS_NAME, &entries, NULL, NULL);
    if (count < 0 && errno != ENOENT) {
        return fail_errno(error, errno, "cannot list %s/" SEGMENTS_NAME, store->folder);
    }
    for (int i = 0; i < count; i++) {
        uint32_t id = segment_id_of_name(entries[i]->d_name);
        if (id != 0) {
            buffer_append(ids, &id, sizeof id);
        }
        free(entries[i]);
    }
    free(entries);
    if (ids->size > 0) {
        qsort(ids->data, BUFFER_COUNT(*ids, uint32_t), sizeof(uint32_t), segment_id_compare);
    }
    return ids->failed ? fail_memory(error) : TW_OK;
}
