/* The segment format, and appending to a segment. See docs/internals/formats.md.
 *
 *     header | frame | frame | ...        frame = frame header | objects' bytes | directory
 *
 * A frame holds what one commit wrote. Its header gives the lengths that lead to the directory and
 * to the next frame, so nothing is ever found by searching. Keys sit in the directory, not between
 * the objects, so that samples of a round size stay aligned to the lines that PCIe carries. */
#pragma once

#include "store/store.h"

#include <sys/stat.h>

#define SEGMENT_VERSION 1
#define SEGMENT_PATH_BYTES 32

/* More than a segment's header and one frame's header take, with their padding. */
#define SEGMENT_OVERHEAD_BYTES 256

/* Relative to the store's folder. */
void segment_path(uint32_t id, char path[SEGMENT_PATH_BYTES]);

/* 0 if the file's name is not a segment's. */
uint32_t segment_id_of_name(const char *name);

static inline uint64_t extent_alignment(uint64_t size)
{
    return size >= MIB ? DIRECT_ALIGN : 16;
}

/* At most this much of a segment goes to an extent and its entry in a directory. */
static inline uint64_t extent_footprint(const extent *e, slice bucket, const object *o)
{
    uint64_t entry = bucket.size + o->key.size + o->record.size + 8;
    return e->size + extent_table_bytes(e->size) + extent_alignment(e->size) + entry;
}

/* Opens a segment for reading. Only a sound header of a newer version is refused: the objects
 * have their own checksums. */
tw_status segment_open(const tw_store *store, uint32_t id, int *fd, tw_error *error);

typedef tw_status directory_fn(void *context, slice bucket, const object *o, tw_error *error);

/* Visits the records of every finished frame. Past a damaged directory it goes on, past a damaged
 * header it cannot; either way it ends with TW_CORRUPT. `visit` may be NULL. */
tw_status segment_walk(const tw_store *store, uint32_t id, directory_fn *visit, void *context,
                       tw_error *error);

/* Appends a file_span for the header, and for each frame's header and directory. */
tw_status segment_description_spans(const tw_store *store, uint32_t id, buffer *spans,
                                    tw_error *error);

/* Of the file in the store's folder. TW_NOT_FOUND if there is none. */
tw_status segment_stat(const tw_store *store, uint32_t id, struct stat *info, tw_error *error);

/* A segment that is being written. */
typedef struct segment {
    const tw_store *store;
    uint32_t id; /* 0 if there is none */
    int fd;
    bool name_synced;
    uint64_t end;
    buffer pending; /* the bytes before `end` that the file lacks */

    uint64_t frame; /* where the open frame starts, or 0 */
    buffer directory;
    char bucket[BUCKET_MAX_BYTES + 1]; /* of the directory's last entry */
} segment;

/* Registers and creates a new segment, and takes its LOCK_WRITING on `locks_fd`. */
tw_status segment_start(segment *s, tw_store *store, int locks_fd, tw_error *error);

/* Pads up to where an extent of `size` bytes may start. */
tw_status segment_align(segment *s, uint64_t size, tw_error *error);
tw_status segment_append(segment *s, const void *data, size_t size, tw_error *error);

/* Leaves room for bytes that the caller writes. */
tw_status segment_skip(segment *s, uint64_t size, tw_error *error);

/* Appends a whole extent, with its table. `sums` is scratch space. */
tw_status segment_put(segment *s, slice data, buffer *sums, extent *e, tw_error *error);

tw_status segment_describe(segment *s, url name, slice record, tw_error *error);

/* Finishes the frame, and makes it and the file's name durable. A shared store's segment
 * becomes that by uploads.h instead. */
tw_status segment_sync(segment *s, tw_error *error);

void segment_close(segment *s);
