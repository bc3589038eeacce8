#include "store/permissions.h"

#include "base/io.h"
#include "store/catalog/reserve.h"
#include "store/locks.h"

#include <unistd.h>

/* In a sticky folder, such as /tmp, users may not replace each other's files. */
static bool is_shared_by_group(const tw_store *store, struct stat *folder)
{
    return io_stat(store->folder_fd, folder) == 0 &&
           (folder->st_mode & (S_IWGRP | S_ISVTX)) == S_IWGRP;
}

/* A failure shows when another user is refused, and must not stop this one. */
void store_grant_group(const tw_store *store, const char *path)
{
    struct stat folder;
    struct stat own;
    int fd = -1;
    /* Another user may have left a link to one of our files that is not the store's. */
    if (is_shared_by_group(store, &folder) &&
        io_open(store->folder_fd, path, O_PATH | O_NOFOLLOW, &fd) == 0 && io_stat(fd, &own) == 0 &&
        own.st_uid == geteuid() &&
        (S_ISDIR(own.st_mode) || (S_ISREG(own.st_mode) && own.st_nlink == 1))) {
        mode_t wanted = S_ISDIR(own.st_mode) ? S_IRWXG : S_IRGRP | S_IWGRP;
        if (own.st_gid != folder.st_gid || (own.st_mode & wanted) != wanted) {
            io_set_group(fd, folder.st_gid, (own.st_mode & ALLPERMS) | wanted);
        }
    }
    io_close(&fd);
}

void store_grant_group_common(const tw_store *store)
{
    static const char *const names[] = {
        LOCKS_NAME,   RESERVE_NAME,        SEGMENTS_NAME,
        CATALOG_NAME, CATALOG_NAME "-wal", CATALOG_NAME "-shm",
    };
    struct stat folder;
    for (size_t i = 0; i < COUNT_OF(names) && is_shared_by_group(store, &folder); i++) {
        store_grant_group(store, names[i]);
    }
}
