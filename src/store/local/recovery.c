#include "store/local/recovery.h"

#include "base/io.h"
#include "store/locks.h"

#include <errno.h>

static int write_again(int fd)
{
    buffer piece = {0};
    int code = buffer_reserve(&piece, MIB) ? 0 : ENOMEM;
    size_t got = MIB;
    for (uint64_t at = 0; code == 0 && got == MIB; at += got) {
        code = io_read(fd, piece.data, MIB, at, &got);
        code = code ? code : io_write(fd, piece.data, got, at);
    }
    buffer_free(&piece);
    return code ? code : io_sync(fd);
}

static int secure_wal(int folder_fd)
{
    /* The last connection to close empties it. SQLite has no lock on it that a close would drop. */
    int fd = -1;
    int locks_fd = -1;
    struct stat info;
    bool alone = false;
    bool left = io_open(folder_fd, CATALOG_NAME "-wal", O_RDWR, &fd) == 0 &&
                io_stat(fd, &info) == 0 && info.st_size > 0 &&
                io_open(folder_fd, LOCKS_NAME, O_RDWR, &locks_fd) == 0 &&
                !lock_is_held(locks_fd, LOCK_OPEN) &&
                lock_exclusive(locks_fd, LOCK_RECOVER, NULL) == TW_OK &&
                lock_try_exclusive(locks_fd, LOCK_OPEN, &alone, NULL) == TW_OK && alone;
    int code = left ? write_again(fd) : 0;
    io_close(&locks_fd);
    io_close(&fd);
    return code;
}

tw_status recovery_enter(const tw_store *store, tw_error *error)
{
    /* A disk that takes no writes may still be read. */
    int code = secure_wal(store->folder_fd);
    if (code != 0 && store->writable) {
        return fail_errno(error, code, "cannot secure the catalog after a crash");
    }
    TRY(lock_shared_in_turn(store->locks_fd, LOCK_RECOVER, error));
    tw_status status = lock_shared(store->locks_fd, LOCK_OPEN, 1, error);
    lock_release(store->locks_fd, LOCK_RECOVER, 1);
    return status;
}
