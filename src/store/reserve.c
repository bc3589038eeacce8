#include "store/reserve.h"

#include "base/io.h"
#include "store/catalog.h"

#include <limits.h>
#include <unistd.h>

#define WAL_NAME CATALOG_NAME "-wal"
#define RESERVE_MIN_BYTES (512 * KIB)
#define RESERVE_MAX_BYTES (16 * MIB)
/* Of a small disk, it takes at most this share. */
#define DISK_DIVISOR 16
/* This share of it does not move to the WAL. */
#define INDEX_DIVISOR 4

/* A disk that cannot be measured has no reserve, and is never tight. */
typedef struct gauge {
    int folder_fd;
    uint64_t free_bytes;
    uint64_t wanted_bytes;
    uint64_t held_bytes;
    uint64_t wal_bytes;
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
    g.wal_bytes = (uint64_t)stat_or_zeros(g.folder_fd, WAL_NAME).st_size;
    g.held_bytes = (uint64_t)stat_or_zeros(g.folder_fd, RESERVE_NAME).st_blocks * 512;
    uint64_t catalog_bytes = (uint64_t)stat_or_zeros(g.folder_fd, CATALOG_NAME).st_size;
    uint64_t most_bytes = MIN(RESERVE_MAX_BYTES, total_bytes / DISK_DIVISOR);
    g.wanted_bytes =
        align_down(MIN(RESERVE_MIN_BYTES + catalog_bytes + g.wal_bytes, most_bytes), DIRECT_ALIGN);
    return g;
}

/* Gives a file blocks, and leaves its size. SQLite has no lock on the WAL that this would drop. */
static int allocate(const gauge *g, const char *name, int flags, uint64_t bytes)
{
    int fd = -1;
    int code = io_open(g->folder_fd, name, O_WRONLY | O_NOFOLLOW | flags, &fd);
    if (code == 0 && fallocate(fd, FALLOC_FL_KEEP_SIZE, 0, (off_t)bytes) != 0) {
        code = errno;
    }
    io_close(&fd);
    return code;
}

static void spend(const gauge *g)
{
    int fd = -1;
    if (g->held_bytes > 0 &&
        io_open(g->folder_fd, RESERVE_NAME, O_WRONLY | O_NOFOLLOW | O_TRUNC, &fd) == 0) {
        /* The WAL may have had a part of the reserve before. */
        uint64_t index_bytes = MIN(g->held_bytes, g->wanted_bytes / INDEX_DIVISOR);
        allocate(g, WAL_NAME, 0, g->held_bytes - index_bytes);
    }
    io_close(&fd);
}

bool reserve_spend_if_tight(const char *folder)
{
    gauge g = measure(folder);
    bool tight = g.free_bytes < g.wanted_bytes;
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

void reserve_take_back(const char *folder)
{
    gauge g = measure(folder);
    if (g.wal_bytes == 0 && g.held_bytes < g.wanted_bytes) {
        allocate(&g, RESERVE_NAME, 0, MIN(g.wanted_bytes, g.held_bytes + g.free_bytes));
    }
    io_close(&g.folder_fd);
}

int reserve_fill(const char *folder)
{
    gauge g = measure(folder);
    uint64_t lacking_bytes = g.wanted_bytes - MIN(g.held_bytes, g.wanted_bytes);
    int code = g.free_bytes < lacking_bytes + g.wanted_bytes ? ENOSPC : 0;
    if (code == 0 && lacking_bytes > 0) {
        code = allocate(&g, RESERVE_NAME, O_CREAT, g.wanted_bytes);
    }
    io_close(&g.folder_fd);
    /* Some file systems cannot set blocks aside. The store works there without a reserve. */
    return code == ENOSPC || code == EDQUOT ? code : 0;
}
