#include "s3/cache/pieces.h"

#include "base/io.h"

#include <stdio.h>

piece_run pieces_of(uint64_t offset, uint64_t size)
{
    size_t first = MIN(offset / PIECE_BYTES, PIECES_MAX);
    return (piece_run){first,
                       size ? MIN(divide_up(offset + size, PIECE_BYTES), PIECES_MAX) : first};
}

bool pieces_are_present(int fd, piece_run run, bool no_wait)
{
    char map[PIECES_MAX];
    size_t count = run.end - run.first;
    int code = (no_wait ? io_read_cached : io_read_all)(fd, map, count, PIECES_MAP_AT + run.first);
    return code == 0 && !memchr(map, 0, count);
}

int pieces_mark(int fd, piece_run run, bool present)
{
    char map[PIECES_MAX];
    memset(map, present, run.end - run.first);
    return io_write(fd, map, run.end - run.first, PIECES_MAP_AT + run.first);
}

int pieces_reopen(int fd, int *writable)
{
    char path[32];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return io_open(AT_FDCWD, path, O_RDWR, writable);
}

void pieces_forget(int fd, piece_run run)
{
    int writable = -1;
    if (pieces_reopen(fd, &writable) == 0) {
        pieces_mark(writable, run, false);
    }
    io_close(&writable);
}
