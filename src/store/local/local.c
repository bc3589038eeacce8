#include "store/local/local.h"

#include "base/io.h"
#include "base/links.h"
#include "base/mounts.h"
#include "store/catalog/reserve.h"
#include "store/drives.h"
#include "store/local/files.h"
#include "store/local/keys.h"
#include "store/local/recovery.h"
#include "store/locks.h"
#include "store/permissions.h"
#include "store/segments.h"

#include <errno.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_path(const char *address)
{
    return !strstr(address, "://");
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
                    "or keep it in an S3 back end, with `--store s3://...`",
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

static tw_status open_folder(tw_store *store, const char *folder, const tw_store_options *options,
                             tw_error *error)
{
    bool create = options->create;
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
    if (drives_stamp(store->folder_fd) != 0) {
        store->segment_bytes = DRIVE_SEGMENT_BYTES;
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

static tw_status create_catalog(tw_store *store, tw_error *error)
{
    int code = io_make_folder(store->folder_fd, SEGMENTS_NAME);
    if (code != 0 && code != EEXIST) {
        return fail_errno(error, code, "cannot create %s/" SEGMENTS_NAME, store->folder);
    }
    catalog *c = NULL;
    TRY(store_borrow(store, &c, error));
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
    TRY(store_borrow(store, &c, error));
    tw_status status = catalog_version(c, version, error);
    store_return(store, c);
    return status;
}

static tw_status find_or_create_catalog(tw_store *store, bool create, tw_error *error)
{
    int version = 0;
    TRY(read_version(store, &version, error));
    if (version > 0) {
        return TW_OK;
    }
    bool has_segments = false;
    TRY(local_segments.find_any(store, &has_segments, error));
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

static tw_status open_catalog(tw_store *store, bool create, tw_error *error)
{
    if (!create) {
        return find_or_create_catalog(store, false, error);
    }
    TRY(lock_exclusive(store->locks_fd, LOCK_CREATE, error));
    tw_status status = find_or_create_catalog(store, true, error);
    store_grant_group_common(store);
    lock_release(store->locks_fd, LOCK_CREATE, 1);
    return status;
}

static void close_local(tw_store *store)
{
    store_disconnect(store);
    /* A repair may have made a new catalog. */
    store_grant_group_common(store);
}

static tw_status connect_local(const tw_store *store, catalog **c, tw_error *error)
{
    return catalog_open(store->folder, store->writable, c, error);
}

static tw_status commit(tw_store *store, catalog *c, tw_status status, attempts *tries,
                        tw_error *error)
{
    return catalog_end(c, status, error);
}

static tw_status tend(tw_store *store, task *t, tw_error *error)
{
    reserve_fill(store->folder);
    return TW_OK;
}

const store_backend local_backend = {
    .segments = &local_segments,
    .keys_name = "/" KEYS_NAME,
    .accepts = is_path,
    .open = open_folder,
    .open_catalog = open_catalog,
    .close = close_local,
    .connect = connect_local,
    .commit = commit,
    .tend = tend,
    .read_keys = local_read_keys,
    .edit_keys = local_edit_keys,
    .keys_stamp = local_keys_stamp,
};
