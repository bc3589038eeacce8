#include "faults.h"

#include <errno.h>
#include <liburing.h>
#include <unistd.h>

faults fault;

// NOLINTBEGIN(bugprone-reserved-identifier): the linker's --wrap sets these names.
__typeof__(pread) __real_pread, __wrap_pread;
__typeof__(pwrite) __real_pwrite, __wrap_pwrite;
__typeof__(fdatasync) __real_fdatasync, __wrap_fdatasync;
__typeof__(io_uring_queue_init) __real_io_uring_queue_init, __wrap_io_uring_queue_init;

static bool strikes(void (*before)(void), atomic_int *left, int code)
{
    if (before) {
        before();
    }
    errno = code;
    return *left > 0 && --*left == 0;
}

ssize_t __wrap_pread(int fd, void *data, size_t size, off_t offset)
{
    if (fault.before_read) {
        fault.before_read();
    }
    return __real_pread(fd, data, size, offset);
}

ssize_t __wrap_pwrite(int fd, const void *data, size_t size, off_t offset)
{
    return strikes(fault.before_write, &fault.writes_left, ENOSPC)
               ? -1
               : __real_pwrite(fd, data, size, offset);
}

int __wrap_fdatasync(int fd)
{
    return strikes(fault.before_sync, &fault.syncs_left, EIO) ? -1 : __real_fdatasync(fd);
}

int __wrap_io_uring_queue_init(unsigned entries, struct io_uring *ring, unsigned flags)
{
    return fault.no_io_uring ? -EPERM : __real_io_uring_queue_init(entries, ring, flags);
}
// NOLINTEND(bugprone-reserved-identifier)
