#include "store/shared/backend.h"

#include "base/clock.h"
#include "base/io.h"
#include "base/mounts.h"
#include "base/text.h"
#include "s3/cache/folder.h"
#include "store/shared/cached.h"
#include "store/shared/collect.h"
#include "store/shared/database.h"
#include "store/shared/dump.h"
#include "store/shared/log.h"
#include "store/shared/marker.h"
#include "store/shared/objects.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#define FULL_BYTES MIB /* a disk with less than this free counts as full */

/* ---- Opening ---- */

static tw_status choose_folder(tw_store *store, const char *given, tw_error *error)
{
    char path[PATH_MAX];
    if (!cache_default_folder(given, path)) {
        return fail(error, TW_INVALID, "a shared store needs a cache; set TENSORWELL_CACHE_DIR");
    }
    char real[PATH_MAX];
    char type[64];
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
    char digits[2 * ID_BYTES + 1] = "";
    hex_encode(shared_of(store)->id, ID_BYTES, digits);
    /* Each user has their own, as it holds the access keys. */
    int size = snprintf(store->folder, PATH_MAX - PREFIX_NAME_BYTES, "%s/store-%s-%u", real, digits,
                        geteuid());
    return size < PATH_MAX - PREFIX_NAME_BYTES ? TW_OK
                                               : fail_errno(error, ENAMETOOLONG, "%s", path);
}

static tw_status use_folder(tw_store *store, const char *folder, uint64_t cache_bytes,
                            tw_error *error)
{
    TRY(choose_folder(store, folder, error));
    TRY(shared_attach(store, error));
    TRY(cache_read_limit(&cache_bytes, error));
    shared *sh = shared_of(store);
    sh->cache_bytes =
        cache_bytes ? cache_bytes : cache_default_limit(store->folder_fd, *sh->cached_bytes);
    /* A move may be away from an address that no longer answers. */
    bool needs_catalog = !store->only_uploads && !(store->is_moving && sh->catalog[0]);
    return needs_catalog ? store_sync(store, error) : TW_OK;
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
    io_close(&shared_of(store)->catalog_fd);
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

static tw_status shared_open(tw_store *store, const char *address, const tw_store_options *options,
                             tw_error *error)
{
    shared *sh = store->state = calloc(1, sizeof *sh);
    if (!sh) {
        return fail_memory(error);
    }
    shared_init_mutexes(sh);
    sh->catalog_fd = -1;
    TRY(not_as_absence(prefix_open(&sh->s3, address, error), error));
    store->name = sh->s3.address;
    /* The node that commits will test the back end's conditions. */
    TRY(marker_open(sh, options->create, store->writable && !store->only_uploads, error));
    if (sh->catalog[0]) {
        store->backend = &postgres_backend;
        TRY(database_choose_address(sh, error));
    }
    return not_as_absence(open_cache(store, options, error), error);
}

static void shared_close(tw_store *store)
{
    shared *sh = shared_of(store);
    if (!sh) {
        return;
    }
    if (sh->has_committed) {
        dump_if_due(store, &(task){0}, NULL);
    }
    store_disconnect(store);
    if (sh->cached_bytes) {
        munmap((void *)sh->cached_bytes, sizeof *sh->cached_bytes);
    }
    io_close(&sh->catalog_fd);
    prefix_close(&sh->s3);
    buffer_free(&sh->keys);
    free(sh);
}

/* Opening the store has brought the replica up to date. */
static tw_status open_catalog(tw_store *store, bool create, tw_error *error)
{
    return TW_OK;
}

/* ---- The replica ---- */

static tw_status connect_to_replica(const tw_store *store, catalog **c, tw_error *error)
{
    const shared *sh = shared_of(store);
    TRY(shared_attach(store, error));
    unsigned generation = sh->generation;
    TRY(catalog_open(store->folder, false, c, error));
    /* A commit holds the catalog's lock while it waits out an outage. */
    catalog_set_timeout(*c, CATALOG_TIMEOUT_MS + (int)(sh->s3.client->outage_ns / NS_PER_MS));
    tw_status status = catalog_use_as_copy(*c, generation, error);
    if (status != TW_OK) {
        catalog_close(*c);
        *c = NULL;
    }
    return status;
}

static bool is_current(const tw_store *store, const catalog *c, bool filled)
{
    const shared *sh = shared_of(store);
    return catalog_generation(c) == (filled ? sh->synced_generation : sh->generation);
}

/* ---- The access keys, which are a fact in the catalog ---- */

static tw_status read_keys(const tw_store *store, buffer *text, bool *found, tw_error *error)
{
    shared *sh = shared_of(store);
    pthread_mutex_lock(&sh->mutex);
    buffer_add(text, buffer_slice(&sh->keys));
    pthread_mutex_unlock(&sh->mutex);
    *found = text->size > 0;
    return text->failed ? fail_memory(error) : TW_OK;
}

typedef struct keys_edit {
    keys_edit_fn *run;
    void *context;
} keys_edit;

static tw_status edit_fact(void *context, catalog *c, tw_error *error)
{
    const keys_edit *edit = context;
    buffer old = {0};
    buffer edited = {0};
    int64_t version = 0;
    tw_status status = catalog_fact(c, FACT_KEYS, &version, &old, error);
    if (status == TW_OK) {
        status = edit->run(edit->context, old.size > 0 ? &old : NULL, &edited, error);
    }
    if (status == TW_OK) {
        status = catalog_set_fact(c, FACT_KEYS, version + 1, buffer_slice(&edited), error);
    }
    buffer_free(&old);
    buffer_free(&edited);
    return status;
}

static tw_status edit_keys(tw_store *store, keys_edit_fn *edit, void *context, tw_error *error)
{
    TRY(store_change(store, edit_fact, &(keys_edit){edit, context}, error));
    /* A commit to the log has updated this node's keys already. */
    return store->backend->catalog_is_remote ? store_sync(store, error) : TW_OK;
}

static uint64_t keys_stamp(const tw_store *store)
{
    return (uint64_t)shared_of(store)->keys_version;
}

#define SHARED_OPS                                                                                 \
    .segments = &s3_segments, .replicated = true, .keys_name = ": the access keys",                \
    .accepts = s3_is_address, .open = shared_open, .open_catalog = open_catalog,                   \
    .close = shared_close, .read_keys = read_keys, .edit_keys = edit_keys,                         \
    .keys_stamp = keys_stamp, .attach = shared_attach

const store_backend shared_backend = {
    SHARED_OPS,
    .connect = connect_to_replica,
    .commit = log_commit,
    .tend = dump_if_due,
    .sync = log_sync,
    .is_synced = log_is_synced,
    .is_current = is_current,
    .discard = shared_discard_catalog,
    .prepare = log_prepare,
    .take_turn = collect_take_turn,
};

const store_backend postgres_backend = {
    SHARED_OPS,
    .catalog_is_remote = true,
    .connect = database_connect,
    .commit = database_commit,
    .tend = database_tend,
    .sync = database_sync,
    .is_synced = database_is_synced,
    .is_current = database_is_current,
    .discard = database_discard,
    .prepare = database_prepare,
    .take_turn = database_take_turn,
};
