#include "base/io.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/memory.h"

#include <errno.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <sys/vfs.h>
#include <unistd.h>

#define RESIDENCY_PROBES 16
#define SMALL_FILE_BYTES (64 * MIB)
#define OWN_FILES "/proc/self/fd/"

/* The system call has this number on every architecture. Debian 12's headers lack it. */
#define CACHESTAT 451
#define CACHESTAT_COUNTS 5

static int result_of(int returned)
{
    return returned < 0 ? errno : 0;
}

static int open_file(int folder_fd, const char *path, int flags, int *fd)
{
    *fd = (int)TEMP_FAILURE_RETRY(openat(folder_fd, path, flags | O_CLOEXEC | O_NOCTTY, 0666));
    return result_of(*fd);
}

int io_open(int folder_fd, const char *path, int flags, int *fd)
{
    if ((flags & O_ACCMODE) != O_RDONLY) {
        return io_open_private(folder_fd, path, flags, fd);
    }
    return open_file(folder_fd, path, flags, fd);
}

int io_open_private(int folder_fd, const char *path, int flags, int *fd)
{
    fork_guard_enter();
    int code = open_file(folder_fd, path, flags, fd);
    fork_set_private(*fd, true);
    fork_guard_leave();
    return code;
}

void io_share_with_children(int fd)
{
    fork_set_private(fd, false);
}

static void close_private(int fd)
{
    /* A child that has not yet run, or not yet reached its exec, still has the descriptor. */
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK});
    fork_guard_enter();
    fork_set_private(fd, false);
    close(fd);
    fork_guard_leave();
}

void io_close(int *fd)
{
    if (fork_is_private(*fd)) {
        close_private(*fd);
    } else if (*fd >= 0) {
        close(*fd);
    }
    *fd = -1;
}

int io_read(int fd, void *data, size_t size, uint64_t offset, size_t *got)
{
    for (*got = 0; *got < size;) {
        ssize_t count =
            TEMP_FAILURE_RETRY(pread(fd, (char *)data + *got, size - *got, (off_t)(offset + *got)));
        if (count <= 0) {
            return result_of((int)count);
        }
        *got += (size_t)count;
    }
    return 0;
}

int io_read_all(int fd, void *data, size_t size, uint64_t offset)
{
    size_t got = 0;
    int code = io_read(fd, data, size, offset, &got);
    return code == 0 && got < size ? ENODATA : code;
}

int io_read_file(int folder_fd, const char *path, buffer *text)
{
    int fd = -1;
    int code = io_open(folder_fd, path, O_RDONLY, &fd);
    for (ssize_t count = 1; code == 0 && count > 0;) {
        if (text->size > SMALL_FILE_BYTES || !buffer_reserve(text, 4 * KIB)) {
            code = text->failed ? ENOMEM : EFBIG;
            break;
        }
        count = TEMP_FAILURE_RETRY(read(fd, text->data + text->size, text->capacity - text->size));
        code = count < 0 ? errno : 0;
        text->size += (size_t)MAX(count, 0);
    }
    io_close(&fd);
    return code;
}

int io_read_cached(int fd, void *data, size_t size, uint64_t offset)
{
    ssize_t count = preadv2(fd, &(struct iovec){data, size}, 1, (off_t)offset, RWF_NOWAIT);
    /* Some file systems, such as overlayfs, cannot decline a read. */
    if (count < 0 && errno == EOPNOTSUPP && io_is_resident(fd, offset, size)) {
        return io_read_all(fd, data, size, offset);
    }
    return count == (ssize_t)size ? 0 : EAGAIN;
}

void io_start_read(int fd, uint64_t offset, uint64_t size)
{
    /* A size of 0 would mean "to the end". */
    if (size > 0) {
        posix_fadvise(fd, (off_t)offset, (off_t)size, POSIX_FADV_WILLNEED);
    }
}

int io_write(int fd, const void *data, size_t size, uint64_t offset)
{
    for (size_t done = 0; done < size;) {
        ssize_t count = TEMP_FAILURE_RETRY(
            pwrite(fd, (const char *)data + done, size - done, (off_t)(offset + done)));
        if (count <= 0) {
            return count < 0 ? errno : EIO;
        }
        done += (size_t)count;
    }
    return 0;
}

int io_allocate(int fd, uint64_t offset, uint64_t size)
{
    int code = result_of((int)TEMP_FAILURE_RETRY(fallocate(fd, 0, (off_t)offset, (off_t)size)));
    return code == EOPNOTSUPP ? 0 : code;
}

void io_discard(int fd, uint64_t offset, uint64_t size)
{
    fallocate(fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)offset, (off_t)size);
}

int io_space(int fd, uint64_t *free_bytes, uint64_t *total_bytes)
{
    struct statfs info = {0};
    int code = result_of(fstatfs(fd, &info));
    *free_bytes = (uint64_t)info.f_bavail * (uint64_t)info.f_frsize;
    *total_bytes = (uint64_t)info.f_blocks * (uint64_t)info.f_frsize;
    return code;
}

int io_stat(int fd, struct stat *info)
{
    return result_of(fstat(fd, info));
}

int io_sync(int fd)
{
    return result_of(fdatasync(fd));
}

int io_sync_folder(int folder_fd, const char *path)
{
    int fd = -1;
    int code = io_open(folder_fd, path, O_RDONLY | O_DIRECTORY, &fd);
    if (code == 0) {
        code = result_of(fsync(fd));
    }
    io_close(&fd);
    return code;
}

int io_sync_file_system(int fd)
{
    return result_of(syncfs(fd));
}

void io_start_sync(int fd, uint64_t offset, uint64_t size)
{
    /* Without the flags that wait, this leaves a write error for the sync to report. */
    sync_file_range(fd, (off_t)offset, (off_t)size, SYNC_FILE_RANGE_WRITE);
}

int io_set_group(int fd, gid_t group, mode_t mode)
{
    char path[sizeof OWN_FILES + 16];
    snprintf(path, sizeof path, OWN_FILES "%d", fd);
    int code = result_of(chown(path, (uid_t)-1, group));
    return code ? code : result_of(chmod(path, mode));
}

int io_rename(int folder_fd, const char *from, const char *to)
{
    return result_of(renameat(folder_fd, from, folder_fd, to));
}

int io_unlink(int folder_fd, const char *path)
{
    return result_of(unlinkat(folder_fd, path, 0));
}

int io_make_folder(int folder_fd, const char *path)
{
    return result_of(mkdirat(folder_fd, path, 0777));
}

int io_make_folders(const char *path)
{
    char copy[PATH_MAX];
    if (snprintf(copy, sizeof copy, "%s", path) >= (int)sizeof copy) {
        return ENAMETOOLONG;
    }
    const char *parent = dirname(copy);
    int code = io_make_folder(AT_FDCWD, path);
    if (code == ENOENT && strcmp(parent, path) != 0) {
        code = io_make_folders(parent);
        code = code ? code : io_make_folder(AT_FDCWD, path);
    }
    return code == EEXIST ? 0 : code;
}

int io_make_durable_folders(const char *path)
{
    char real[PATH_MAX];
    struct stat own;
    struct stat info;
    int code = io_make_folders(path);
    if (code == 0 && (!realpath(path, real) || stat(real, &own) != 0)) {
        return errno;
    }
    for (char *at = real; code == 0 && at[1];) {
        at = dirname(at);
        if (stat(at, &info) != 0 || info.st_dev != own.st_dev || access(at, R_OK | W_OK) != 0) {
            break; /* we have made nothing in it */
        }
        code = io_sync_folder(AT_FDCWD, at);
    }
    return code;
}

static void make_temporary_name(char name[IO_TEMPORARY_NAME_BYTES])
{
    uint64_t unique = mix64((uint64_t)clock_ns(CLOCK_REALTIME)) ^ (uint64_t)gettid();
    snprintf(name, IO_TEMPORARY_NAME_BYTES, ".tensorwell-%016" PRIx64, unique);
}

int io_open_temporary(int folder_fd, char name[IO_TEMPORARY_NAME_BYTES], int *fd)
{
    make_temporary_name(name);
    return io_open(folder_fd, name, O_RDWR | O_CREAT | O_EXCL, fd);
}

bool io_open_unnamed(int folder_fd, int *fd)
{
    return access(OWN_FILES, X_OK) == 0 && io_open(folder_fd, ".", O_RDWR | O_TMPFILE, fd) == 0;
}

int io_name_temporary(int folder_fd, char name[IO_TEMPORARY_NAME_BYTES], int fd)
{
    char path[sizeof OWN_FILES + 16];
    snprintf(path, sizeof path, OWN_FILES "%d", fd);
    make_temporary_name(name);
    return result_of(linkat(AT_FDCWD, path, folder_fd, name, AT_SYMLINK_FOLLOW));
}

bool io_set_direct(int fd, bool direct)
{
    return fcntl(fd, F_SETFL, direct ? O_DIRECT : 0) == 0 && direct;
}

int io_map(int fd, uint64_t offset, size_t size, void **address)
{
    *address = mmap(NULL, size, PROT_READ, MAP_SHARED, fd, (off_t)offset);
    if (*address == MAP_FAILED) {
        *address = NULL;
        return errno;
    }
    /* Faults then read 2 MiB at a time, into large folios, which pin several times faster. */
    madvise(*address, size, MADV_HUGEPAGE);
    /* A child would keep the disk space of a removed file. */
    madvise(*address, size, MADV_DONTFORK);
    return 0;
}

void io_unmap(void *address, size_t size)
{
    if (address) {
        munmap(address, size);
    }
}

int io_populate(void *address, size_t size)
{
    int code = result_of((int)TEMP_FAILURE_RETRY(madvise(address, size, MADV_POPULATE_READ)));
    /* Linux before 5.14 lacks this advice; there the first use faults the pages in. */
    return code == EINVAL ? 0 : code;
}

bool io_is_mapping_resident(void *address, size_t size)
{
    size_t page = memory_page_bytes();
    size_t step = align_up(divide_up(size, RESIDENCY_PROBES), page);
    for (size_t at = 0; at < size; at += step) {
        /* The middle of each step: a header that was read just before proves nothing. */
        size_t probe = align_down(MIN(at + step / 2, size - 1), page);
        unsigned char resident = 0;
        if (mincore((char *)address + probe, 1, &resident) != 0 || !(resident & 1)) {
            return false;
        }
    }
    return true;
}

bool io_is_resident(int fd, uint64_t offset, size_t size)
{
    uint64_t start = align_down(offset, memory_page_bytes());
    size_t length = size + (offset - start);
    void *address = NULL;
    bool resident =
        io_map(fd, start, length, &address) == 0 && io_is_mapping_resident(address, length);
    io_unmap(address, length);
    return resident;
}

bool io_counts_as_resident(int fd, uint64_t offset, size_t size)
{
    const uint64_t range[] = {offset, size};
    uint64_t pages[CACHESTAT_COUNTS] = {0}; /* the cached ones come first */
    return syscall(CACHESTAT, fd, range, pages, 0) == 0 &&
           pages[0] * memory_page_bytes() >= size - size / 4;
}

uint64_t io_stamp(const struct stat *info)
{
    uint64_t stamp = mix64((uint64_t)info->st_size);
    stamp = mix64(stamp ^ info->st_ino);
    stamp = mix64(stamp ^ (uint64_t)timespec_ns(info->st_mtim));
    return mix64(stamp ^ (uint64_t)timespec_ns(info->st_ctim));
}
