/* Byte ranges of objects, one after another, read in pieces of any size and verified.
 *
 * A stream holds its segments open, so it gives the bytes that the rows named when they were added,
 * whatever happens to the objects since. It may move between threads; each brings its reader, and
 * with that whether to wait for the disk. */
#pragma once

#include "store/read/files.h"
#include "store/read/reader.h"

/* Zero is an empty stream. */
typedef struct stream {
    buffer pieces;
    uint64_t left;  /* bytes */
    size_t at;      /* the piece that is being read */
    size_t advised; /* the pieces before this one are on their way into the page cache */

    /* Checksums of the current piece's blocks, from this one on. */
    uint64_t first_block;
    buffer sums;
} stream;

tw_status stream_add(stream *s, segment_files *files, const reader *r, const object *o,
                     uint64_t first, uint64_t size, tw_error *error);

/* Reads `size` bytes, at most `left`. `*got` says how many it read before any failure. */
tw_status stream_read(stream *s, reader *r, char *to, size_t size, size_t *got, tw_error *error);

/* The most bytes, up to `size`, after which a read ends with a block. `size` if there are none. */
size_t stream_round(const stream *s, size_t size);

/* Starts reading what comes next into the page cache. It may wait. */
void stream_read_ahead(stream *s);

/* Some bytes that follow each other in one file. */
typedef struct stream_run {
    int fd;
    uint64_t offset;
    uint64_t size;
} stream_run;

/* The run that comes next. The stream must not be at its end. */
stream_run stream_next_run(const stream *s);

/* Brings the start of that run into the page cache, and verifies it there without a copy. It waits.
 */
tw_status stream_verify_run(stream *s, reader *r, uint64_t size, tw_error *error);

/* Passes over bytes of that run, which the caller has taken from the file. */
void stream_skip(stream *s, uint64_t size);

/* Leaves it empty. */
void stream_close(stream *s);
