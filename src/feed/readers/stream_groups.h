/* The row groups of a file that is read as a byte stream.
 *
 * A group's `offset` is that of an access point, and its `note` is the size of the decompressor's
 * state there, which ends the group's notes. */
#pragma once

#include "feed/readers/byte_stream.h"
#include "feed/readers/reader.h"

/* Finds where groups start, while a stream that `notes_points` is indexed. Start it with the
 * stream. */
typedef struct group_cutter {
    const byte_stream *stream;
    access_point start; /* of the current group */
    size_t points_passed;
} group_cutter;

/* Whether the current group is large enough, and a new one can start at or before a position. The
 * positions must not fall from call to call. */
bool group_cutter_find(group_cutter *c, uint64_t position, access_point *next);

/* Adds the current group, and starts one at `next`, which is NULL at the file's end. It appends to
 * `notes`. */
tw_status group_cutter_add(group_cutter *c, file_index *x, uint64_t row_count, buffer *notes,
                           const access_point *next, tw_error *error);

/* The notes that the format gave. */
slice stream_group_notes(const group_request *request);

/* The stream's positions count from the group's access point. */
tw_status stream_group_open(byte_stream *s, const group_request *request, tw_error *error);

/* It fits reader_ops' `measure`. */
tw_status stream_group_measure(const group_request *request, uint64_t *bytes, tw_error *error);
