#include "fake_gpu.h"

#include <cufile.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* A later release's statistics have this many more bytes before the GPUs' entries. */
#define LAYOUT_SHIFT_BYTES 112

static const CUfileError_t success = {CU_FILE_SUCCESS, CUDA_SUCCESS};
static _Atomic uint64_t direct_count;
static _Atomic uint64_t posix_count;

CUfileError_t cuFileDriverOpen(void)
{
    return success;
}

CUfileError_t cuFileDriverClose(void)
{
    return success;
}

CUfileError_t cuFileSetStatsLevel(int level)
{
    return success;
}

CUfileError_t cuFileStatsStart(void)
{
    return success;
}

CUfileError_t cuFileGetStatsL3(CUfileStatsLevel3_t *stats)
{
    CUfilePerGpuStats_t entry = {FAKE_UUID, .n_nvfs_reads = direct_count,
                                 .n_posix_reads = posix_count};
    memcpy((char *)&stats->per_gpu_stats[1] + LAYOUT_SHIFT_BYTES, &entry, sizeof entry);
    entry.uuid[0]++; /* the twin's */
    memcpy((char *)&stats->per_gpu_stats[2] + LAYOUT_SHIFT_BYTES, &entry, sizeof entry);
    return success;
}

CUfileError_t cuFileHandleRegister(CUfileHandle_t *fh, CUfileDescr_t *descr)
{
    struct stat info;
    fstat(descr->handle.fd, &info);
    uint64_t refused = 0;
    if (fake.cufile_mode == FAKE_CUFILE_REFUSES ||
        (fake.cufile_mode == FAKE_CUFILE_REFUSES_FIRST &&
         (atomic_compare_exchange_strong(&fake.refused_inode, &refused, info.st_ino) ||
          refused == info.st_ino))) {
        return (CUfileError_t){CU_FILE_HANDLE_NOT_REGISTERED, CUDA_SUCCESS};
    }
    int *fd = *fh = malloc(sizeof *fd);
    *fd = descr->handle.fd;
    fake.live++;
    return success;
}

void cuFileHandleDeregister(CUfileHandle_t fh)
{
    free(fh);
    fake.live--;
}

CUfileError_t cuFileBufRegister(const void *bufPtr_base, size_t length, int flags)
{
    fake_resolve((uintptr_t)bufPtr_base, length, true);
    fake.live++;
    return success;
}

CUfileError_t cuFileBufDeregister(const void *bufPtr_base)
{
    /* It must come before the memory is freed. */
    fake_resolve((uintptr_t)bufPtr_base, 1, true);
    fake.live--;
    return success;
}

/* cuFile takes any alignment, so this goes through a descriptor without O_DIRECT. */
static ssize_t move(CUfileHandle_t fh, uint64_t address, size_t size, off_t offset, bool write)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", *(int *)fh);
    int fd = open(path, write ? O_WRONLY : O_RDONLY);
    void *data = fake_resolve(address, size, !write);
    posix_fadvise(fd, 0, 0, POSIX_FADV_RANDOM);
    ssize_t moved = write ? pwrite(fd, data, size, offset) : pread(fd, data, size, offset);
    posix_fadvise(fd, offset, (off_t)size, POSIX_FADV_DONTNEED);
    close(fd);
    ++*(fake.cufile_mode == FAKE_CUFILE_COMPAT ? &posix_count : &direct_count);
    return moved;
}

ssize_t cuFileRead(CUfileHandle_t fh, void *bufPtr_base, size_t size, off_t file_offset,
                   off_t bufPtr_offset)
{
    return move(fh, (uintptr_t)bufPtr_base + (uint64_t)bufPtr_offset, size, file_offset, false);
}

ssize_t cuFileWrite(CUfileHandle_t fh, const void *bufPtr_base, size_t size, off_t file_offset,
                    off_t bufPtr_offset)
{
    return move(fh, (uintptr_t)bufPtr_base + (uint64_t)bufPtr_offset, size, file_offset, true);
}
