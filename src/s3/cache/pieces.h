/* The cache's layout for one segment of a shared store: a sparse file with the bytes at their own
 * offsets, so that it can be mapped for a GPU as a local segment is. Far past the bytes is a map
 * with one byte for each piece, which is 1 if the piece is there.
 *
 * `fd` is open on such a file, without O_DIRECT. Functions that give an int give an errno value. */
#pragma once

#include "base/base.h"

/* The least that is fetched. */
#define PIECE_BYTES (256 * KIB)
#define PIECES_MAP_AT GIB
#define PIECES_MAX (PIECES_MAP_AT / PIECE_BYTES)

/* The pieces from `first` up to `end` hold a range of bytes. */
typedef struct piece_run {
    size_t first;
    size_t end;
} piece_run;

piece_run pieces_of(uint64_t offset, uint64_t size);

/* With `no_wait`, it also says no if it would have to wait for the disk. */
bool pieces_are_present(int fd, piece_run run, bool no_wait);

/* `fd` must be open for writing. */
int pieces_mark(int fd, piece_run run, bool present);

/* Marks them as missing, through any descriptor. */
void pieces_forget(int fd, piece_run run);

/* Opens the same file for writing, even if it has no name any more, with locks of its own. */
int pieces_reopen(int fd, int *writable);
