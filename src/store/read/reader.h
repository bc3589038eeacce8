/* Verified reads on the CPU. No byte is passed on before its checksum has matched.
 *
 *     reader   what one thread reads with: buffers, an open segment, and whether it may wait
 *     stream   byte ranges of objects, one after another, and the position in them
 *
 * A bulk job gives a reader one extent at a time, and keeps the segments pinned. The server reads a
 * stream in pieces of any size. A stream holds its segments open, so it gives the bytes that the
 * rows named when they were added, whatever has happened to the objects since. It may move between
 * threads, and each thread brings its own reader. */
#pragma once

#include "store/read/files.h"

/* For one thread. Start it as {.store = store}. */
typedef struct reader {
    const tw_store *store;
    uint32_t segment; /* the one that `fd` is open on, or 0 */
    int fd;
    bool borrowed; /* `fd` is a stream's, so the reader does not close it */
    bool no_wait;  /* what the page cache lacks gives TW_WOULD_WAIT */
    buffer data;
    buffer sums;

    /* What was last downloaded because a shared store's cache was full. */
    buffer download;
    uint32_t download_segment;
    uint64_t download_offset;

    bool table_damaged; /* in the latest extent, whose bytes were sound all the same */
} reader;

/* Gets whole blocks, except at an extent's end. */
typedef tw_status bytes_fn(void *context, slice bytes, tw_error *error);

tw_status reader_read(reader *r, const extent *e, bytes_fn *take, void *context, tw_error *error);

/* Leaves the checksum of each of an extent's blocks in `r->sums`. */
tw_status reader_load_sums(reader *r, const extent *e, tw_error *error);

void reader_close(reader *r);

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
 * TW_NO_SPACE means that a shared store's cache has no room for it. */
tw_status stream_verify_run(stream *s, reader *r, uint64_t size, tw_error *error);

/* Passes over bytes of that run, which the caller has taken from the file. */
void stream_skip(stream *s, uint64_t size);

/* Leaves it empty. */
void stream_close(stream *s);

/* The two ways in which an extent in the segment `id` can be damaged. */
tw_status fail_mismatch(uint32_t id, tw_error *error);
tw_status fail_cut_short(uint32_t id, tw_error *error);

/* Puts the object's name before the message, and for damage what to do after it. */
void error_name_object(tw_error *error, url name);
