#include "store/local/keys.h"

#include "base/io.h"
#include "store/locks.h"
#include "store/permissions.h"

#include <errno.h>
#include <unistd.h>

tw_status local_read_keys(const tw_store *store, buffer *text, bool *found, tw_error *error)
{
    int code = io_read_file(store->folder_fd, KEYS_NAME, text);
    /* The link may lead to a secret that is not mounted yet. New keys would replace it. */
    if (code == ENOENT && readlinkat(store->folder_fd, KEYS_NAME, &(char){0}, 1) > 0) {
        code = ENOLINK;
    }
    *found = code == 0;
    return code == 0 || code == ENOENT
               ? TW_OK
               : fail_errno(error, code, "%s/" KEYS_NAME ": cannot read it", store->name);
}

static int write_private(const tw_store *store, const char *name, slice text)
{
    io_unlink(store->folder_fd, name);
    int fd = openat(store->folder_fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    struct stat folder = {0};
    int code = fd < 0 ? errno : io_stat(store->folder_fd, &folder);
    /* So that a key that root adds reaches a server that runs as the store's owner. */
    if (code == 0 && geteuid() == 0 && fchown(fd, folder.st_uid, folder.st_gid) != 0) {
        code = errno;
    }
    store_grant_group(store, name);
    code = code ? code : io_write(fd, text.data, text.size, 0);
    code = code ? code : io_sync(fd);
    io_close(&fd);
    return code;
}

static tw_status replace_file(const tw_store *store, slice text, tw_error *error)
{
    int code = write_private(store, KEYS_NAME ".new", text);
    code = code ? code : io_rename(store->folder_fd, KEYS_NAME ".new", KEYS_NAME);
    code = code ? code : io_sync_folder(store->folder_fd, ".");
    return code ? fail_errno(error, code, "cannot write %s/" KEYS_NAME, store->folder) : TW_OK;
}

tw_status local_edit_keys(tw_store *store, keys_edit_fn *edit, void *context, tw_error *error)
{
    TRY(lock_exclusive(store->locks_fd, LOCK_KEYS, error));
    buffer old = {0};
    buffer edited = {0};
    bool found = false;
    tw_status status = local_read_keys(store, &old, &found, error);
    status = status == TW_OK ? edit(context, found ? &old : NULL, &edited, error) : status;
    status = status == TW_OK ? replace_file(store, buffer_slice(&edited), error) : status;
    buffer_free(&old);
    buffer_free(&edited);
    lock_release(store->locks_fd, LOCK_KEYS, 1);
    return status;
}

uint64_t local_keys_stamp(const tw_store *store)
{
    struct stat info;
    return fstatat(store->folder_fd, KEYS_NAME, &info, 0) == 0 ? io_stamp(&info) : 0;
}
