#include "store/catalog/reserve.h"

#include "base/io.h"
#include "store/catalog/schema.h"

#include <libgen.h>
#include <limits.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <unistd.h>

#define WAL_NAME CATALOG_NAME "-wal"
#define INDEX_NAME CATALOG_NAME "-shm"
#define WAL_HEADER_BYTES 32
#define WAL_MIN_BYTES (256 * KIB)
#define WAL_MAX_BYTES (16 * MIB)
#define RESERVE_FILE_BYTES (256 * KIB)
/* Of a small disk, each takes at most this share. */
#define DISK_DIVISOR 16

typedef struct share {
    uint64_t wanted_bytes;
    uint64_t held_bytes;
} share;

/* A disk that cannot be measured has no reserve, and is never tight. */
typedef struct gauge {
    int folder_fd;
    uint64_t free_bytes;
    share wal;
    share file;
} gauge;

static struct stat stat_or_zeros(int folder_fd, const char *name)
{
    struct stat info = {0};
    fstatat(folder_fd, name, &info, 0);
    return info;
}

/* The caller closes the folder. */
static gauge measure(const char *folder)
{
    gauge g = {0};
    uint64_t total_bytes = 0;
    io_open(AT_FDCWD, folder, O_PATH | O_DIRECTORY, &g.folder_fd);
    io_space(g.folder_fd, &g.free_bytes, &total_bytes);
    struct stat wal = stat_or_zeros(g.folder_fd, WAL_NAME);
    off_t catalog_bytes = stat_or_zeros(g.folder_fd, CATALOG_NAME).st_size;
    uint64_t wal_bytes = WAL_MIN_BYTES + (uint64_t)MAX(catalog_bytes, wal.st_size);
    uint64_t most_bytes = align_down(total_bytes / DISK_DIVISOR, DIRECT_ALIGN);
    g.wal = (share){MIN(MIN(wal_bytes, WAL_MAX_BYTES), most_bytes), (uint64_t)wal.st_blocks * 512};
    g.file = (share){MIN(RESERVE_FILE_BYTES, most_bytes),
                     (uint64_t)stat_or_zeros(g.folder_fd, RESERVE_NAME).st_blocks * 512};
    return g;
}

static uint64_t lacking_bytes(share s)
{
    return s.wanted_bytes - MIN(s.held_bytes, s.wanted_bytes);
}

static bool is_tight(const gauge *g)
{
    return g->free_bytes < g->wal.wanted_bytes + lacking_bytes(g->wal) + lacking_bytes(g->file);
}

/* ---- Truncation that keeps the blocks ---- */

static int (*real_truncate)(int, off_t);

/* SQLite takes a WAL with a blank header for an empty one, and builds a blank index anew. */
static bool zero_in_place(int fd, off_t size)
{
    static const char zeros[DIRECT_ALIGN];
    char link[32];
    char path[PATH_MAX] = "";
    struct stat info;
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (size >= WAL_HEADER_BYTES || readlink(link, path, sizeof path - 1) <= 0 ||
        io_stat(fd, &info) != 0) {
        return false;
    }
    bool is_wal = slice_ends_with(slice_of(path), slice_of("/" WAL_NAME));
    if (!is_wal && !slice_ends_with(slice_of(path), slice_of("/" INDEX_NAME))) {
        return false;
    }
    gauge g = measure(dirname(path));
    io_close(&g.folder_fd);
    bool done = is_tight(&g);
    uint64_t end = (uint64_t)(is_wal ? MIN(info.st_size, WAL_HEADER_BYTES) : info.st_size);
    for (uint64_t at = 0; done && at < end; at += sizeof zeros) {
        done = io_write(fd, zeros, MIN(end - at, sizeof zeros), at) == 0;
    }
    return done;
}

static int truncate_for_sqlite(int fd, off_t size)
{
    return zero_in_place(fd, size) ? 0 : real_truncate(fd, size);
}

static void hook_truncation(void)
{
    sqlite3_vfs *vfs = sqlite3_vfs_find("unix");
    real_truncate = (int (*)(int, off_t))vfs->xGetSystemCall(vfs, "ftruncate");
    vfs->xSetSystemCall(vfs, "ftruncate", (sqlite3_syscall_ptr)truncate_for_sqlite);
}

/* ---- Taking and giving blocks ---- */

/* Leaves the file's size. SQLite has no lock on the WAL that closing it would drop. */
static int allocate(const gauge *g, const char *name, int flags, share s)
{
    if (lacking_bytes(s) == 0) {
        return 0;
    }
    int fd = -1;
    int code = io_open(g->folder_fd, name, O_WRONLY | O_NOFOLLOW | flags, &fd);
    if (code == 0 && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)s.wanted_bytes) != 0) {
        code = errno;
    }
    io_close(&fd);
    /* Some file systems cannot set blocks aside. The store works there without a reserve. */
    return code == ENOSPC || code == EDQUOT ? code : 0;
}

static void spend(const gauge *g)
{
    int fd = -1;
    if (g->file.held_bytes > 0) {
        io_open(g->folder_fd, RESERVE_NAME, O_WRONLY | O_NOFOLLOW | O_TRUNC, &fd);
    }
    io_close(&fd);
}

bool reserve_spend_if_tight(const char *folder)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, hook_truncation);
    gauge g = measure(folder);
    bool tight = is_tight(&g);
    if (tight) {
        spend(&g);
    }
    io_close(&g.folder_fd);
    return tight;
}

void reserve_spend(const char *folder)
{
    gauge g = measure(folder);
    spend(&g);
    io_close(&g.folder_fd);
}

static int fill(const char *folder, int flags)
{
    gauge g = measure(folder);
    int code = is_tight(&g) ? ENOSPC : allocate(&g, WAL_NAME, 0, g.wal);
    if (code == 0) {
        code = allocate(&g, RESERVE_NAME, flags, g.file);
    }
    io_close(&g.folder_fd);
    return code;
}

void reserve_take_back(const char *folder)
{
    fill(folder, 0);
}

int reserve_fill(const char *folder)
{
    return fill(folder, O_CREAT);
}
