#include "store/locks.h"

#include "base/io.h"

#include <errno.h>
#include <unistd.h>

tw_status locks_open(int folder_fd, bool write, int *fd, tw_error *error)
{
    int code = io_open(folder_fd, LOCKS_NAME, write ? O_RDWR | O_CREAT : O_RDONLY, fd);
    if (code == 0 || (code == ENOENT && !write)) {
        return TW_OK;
    }
    return fail_errno(error, code, "cannot open the store's lock file%s",
                      write ? " for writing" : "");
}

static int lock_set(int fd, int command, short type, uint64_t first, uint64_t count)
{
    /* A count of 0 would mean "to the end". */
    if (fd < 0 || count == 0) {
        return 0;
    }
    struct flock lock = {.l_type = type, .l_start = (off_t)first, .l_len = (off_t)count};
    return TEMP_FAILURE_RETRY(fcntl(fd, command, &lock)) == 0 ? 0 : errno;
}

tw_status lock_shared(int fd, uint64_t first, uint64_t count, tw_error *error)
{
    int code = lock_set(fd, F_OFD_SETLK, F_RDLCK, first, count);
    if (code == EAGAIN) {
        return fail(error, TW_DENIED, "`tensorwell check --repair` has the store; wait for it");
    }
    return code ? fail_errno(error, code, "cannot lock the store") : TW_OK;
}

tw_status lock_shared_in_turn(int fd, uint64_t byte, tw_error *error)
{
    int code = lock_set(fd, F_OFD_SETLKW, F_RDLCK, byte, 1);
    return code ? fail_errno(error, code, "cannot lock the store") : TW_OK;
}

tw_status lock_exclusive(int fd, uint64_t byte, tw_error *error)
{
    int code = lock_set(fd, F_OFD_SETLKW, F_WRLCK, byte, 1);
    return code ? fail_errno(error, code, "cannot lock the store") : TW_OK;
}

bool lock_try_exclusive(int fd, uint64_t byte)
{
    return lock_set(fd, F_OFD_SETLK, F_WRLCK, byte, 1) == 0;
}

void lock_release(int fd, uint64_t first, uint64_t count)
{
    lock_set(fd, F_OFD_SETLK, F_UNLCK, first, count);
}

bool lock_is_held(int fd, uint64_t byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = (off_t)byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) != 0 || lock.l_type != F_UNLCK;
}
