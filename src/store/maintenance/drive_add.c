#include "store/maintenance/drive_add.h"

#include "base/clock.h"
#include "base/io.h"
#include "store/locks.h"
#include "store/maintenance/drive_list.h"
#include "store/permissions.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define POLL_NS (100 * NS_PER_MS)

int drives_make_marker(const tw_store *store, const char *path)
{
    int fd = -1;
    int code = io_open(store->folder_fd, path, O_WRONLY | O_CREAT | O_NOFOLLOW, &fd);
    io_close(&fd);
    return code;
}

int drive_remove_owners(const char *path)
{
    struct dirent **entries = NULL;
    int fd = -1;
    int code = io_open(AT_FDCWD, path, O_RDONLY | O_DIRECTORY, &fd);
    int count = code ? 0 : scandirat(fd, ".", &entries, NULL, NULL);
    code = count < 0 ? errno : code;
    for (int i = 0; i < count; i++) {
        if (code == 0 && slice_starts_with(slice_of(entries[i]->d_name), slice_of("owner-"))) {
            code = io_unlink(fd, entries[i]->d_name);
        }
        free(entries[i]);
    }
    free(entries);
    io_close(&fd);
    return code;
}

static int link_drive(const tw_store *store, const drive *d, const char *folder, bool is_new)
{
    int fd = store->folder_fd;
    char target[PATH_MAX + 32];
    char path[DRIVE_PATH_BYTES];
    drive_own_folder(folder, d, target);
    int code = is_new ? io_make_folder(AT_FDCWD, target) : drive_remove_owners(target);
    code = code ? code : io_make_durable_folders(target);
    io_unlink(fd, DRIVES_NAME "/" INCOMING_NAME);
    if (code == 0 && symlinkat(target, fd, DRIVES_NAME "/" INCOMING_NAME) != 0) {
        code = errno;
    }
    snprintf(path, sizeof path, DRIVES_NAME "/%s", d->id);
    code = code ? code : io_rename(fd, DRIVES_NAME "/" INCOMING_NAME, path);
    /* Writers use it once it has its owner, so by then the way to it must be durable. */
    code = code ? code : io_sync_folder(fd, DRIVES_NAME);
    store_grant_group(store, drive_path(d, NULL, path));
    code = code ? code : drive_owner_path(fd, d, path);
    code = code ? code : drives_make_marker(store, path);
    return code ? code : io_sync_folder(fd, drive_path(d, NULL, path));
}

int drives_make_folder(const tw_store *store)
{
    int code = io_make_folder(store->folder_fd, DRIVES_NAME);
    store_grant_group(store, DRIVES_NAME);
    return code && code != EEXIST ? code : io_sync_folder(store->folder_fd, ".");
}

static tw_status raise_version(void *context, catalog *c, tw_error *error)
{
    return catalog_touch(c, error);
}

static tw_status add_drive(tw_store *store, const char *folder, buffer *all, tw_error *error)
{
    char path[PATH_MAX + 32];
    TRY(drives_of_store(store, all, error));
    const drive *known = drives_find(store, all, folder);
    if (!known && BUFFER_COUNT(*all, drive) >= DRIVES_MAX) {
        return fail(error, TW_INVALID, "a store can have %d drives", DRIVES_MAX);
    }
    if (readlinkat(store->folder_fd, SEGMENTS_NAME, path, sizeof path) > 0) {
        return fail(error, TW_UNSUPPORTED,
                    "%s/" SEGMENTS_NAME " is a link, so the store cannot have more drives",
                    store->folder);
    }
    drive d = known ? *known : (drive){0};
    drive_own_folder(folder, &d, path);
    if (known && !drive_is_home(known) && access(path, F_OK) != 0) {
        return fail(
            error, TW_IO,
            "%s is a drive of this store, and is missing. Mount it; if it is lost for good, "
            "run `tensorwell drives remove --lost`",
            folder);
    }
    if (!known) {
        snprintf(d.id, sizeof d.id, "%08" PRIx32,
                 (uint32_t)mix64((uint64_t)clock_ns(CLOCK_REALTIME)));
    }
    /* An older program would take a missing drive for damage, so it must refuse the store. */
    TRY(store_change(store, raise_version, NULL, error));
    int code = drives_make_folder(store);
    code = code || drive_is_home(&d) ? code : link_drive(store, &d, folder, !known);
    if (code == 0 && io_unlink(store->folder_fd, drive_leaving_path(&d, path)) == 0) {
        code = io_sync_folder(store->folder_fd, DRIVES_NAME);
    }
    return code ? fail_errno(error, code, "cannot add the drive %s", folder) : TW_OK;
}

tw_status drives_wait_for_turn(const tw_store *store, task *t, int *locks_fd, tw_error *error)
{
    TRY(store_check_writable(store, error));
    TRY(locks_open(store->folder_fd, true, locks_fd, error));
    for (bool taken = false;; sleep_ns(POLL_NS)) {
        TRY(lock_try_exclusive(*locks_fd, LOCK_COMPACT, &taken, error));
        if (taken) {
            return TW_OK;
        }
        TRY(task_check(t, error));
    }
}

tw_status store_add_drive(tw_store *store, const char *folder, tw_error *error)
{
    char real[PATH_MAX];
    struct stat info;
    /* Making it would put the segments on the wrong disk, if it is a drive that is not mounted. */
    if (!realpath(folder, real) || stat(real, &info) != 0 || !S_ISDIR(info.st_mode)) {
        return fail(error, TW_NOT_FOUND, "%s: there is no such folder; mount the drive, or make it",
                    folder);
    }
    int locks_fd = -1;
    buffer all = {0};
    tw_status status = drives_wait_for_turn(store, NULL, &locks_fd, error);
    if (status == TW_OK) {
        status = add_drive(store, real, &all, error);
    }
    io_close(&locks_fd);
    buffer_free(&all);
    return status;
}
