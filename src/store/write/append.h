/* Appending to a segment. store/format/segment.h has the format. */
#pragma once

#include "store/segments.h"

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
    char bucket[AREA_NAME_BYTES]; /* of the directory's last entry */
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

/* Finishes the frame, and makes it and the file's name durable. A remote segment becomes
 * durable through uploads.h instead. */
tw_status segment_sync(segment *s, tw_error *error);

void segment_close(segment *s);
