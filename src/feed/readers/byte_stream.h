/* A file's bytes from front to back, decompressed if need be.
 *
 * The *window* holds the bytes that have been read and not yet taken. A *position* counts
 * decompressed bytes from where the stream was opened, and an *offset* counts the file's own. */
#pragma once

#include "base/decompress.h"
#include "feed/readers/file.h"

/* A line or a row must fit in the window. */
#define STREAM_RECORD_MAX_BYTES (128 * MIB)

/* Where another stream could be opened: at the start of a frame, or within a gzip member with the
 * decompressor's state. */
typedef struct access_point {
    uint64_t offset;
    uint64_t position;
    size_t state; /* where it starts in the stream's `states` */
    size_t state_size;
} access_point;

/* Zeros may be closed too. */
typedef struct byte_stream {
    slice window;
    uint64_t position; /* of the window's first byte */
    bool has_ended;    /* nothing follows the window */

    /* The caller may set these. */
    size_t read_bytes;
    bool notes_points;

    /* With `notes_points`. */
    buffer points; /* an access_point for each but the file's start */
    buffer states;
    uint64_t last_point_offset;

    tw_file *file;
    uint64_t first_offset;
    uint64_t next_offset;
    uint64_t likely_end;
    buffer memory; /* it ends where the window does */

    const codec *codec; /* NULL for a plain file */
    decompressor *decompressor;
    buffer compressed;
    slice pending; /* what is left of that */
} byte_stream;

/* Opens a stream for one pass over a whole file. */
tw_status byte_stream_open(byte_stream *s, tw_file *file, tw_error *error);

typedef struct stream_part {
    uint64_t offset; /* of an access point */
    uint64_t size;   /* it can be read past that, in small steps at first */
    slice state;     /* without one, the bytes at `offset` say how the part is compressed */
    size_t remote_read_bytes;
} stream_part;

tw_status byte_stream_open_part(byte_stream *s, tw_file *file, const stream_part *where,
                                tw_error *error);
void byte_stream_close(byte_stream *s);

/* Makes the window larger, or sets `has_ended`. The window may move. */
tw_status byte_stream_extend(byte_stream *s, tw_error *error);

/* Extends the window to `size` bytes, or as many as there are. */
tw_status byte_stream_need(byte_stream *s, size_t size, tw_error *error);

/* Makes the window start at a later position. Sets `*reached` unless the stream ends before. */
tw_status byte_stream_seek(byte_stream *s, uint64_t position, bool *reached, tw_error *error);

/* Takes the next line with its '\n', which the last may lack. It is empty at the end. */
tw_status byte_stream_line(byte_stream *s, slice *line, tw_error *error);

/* The bytes stay in place until the window is extended. */
static inline slice byte_stream_take(byte_stream *s, size_t size)
{
    slice taken = {s->window.data, size};
    s->window = slice_from(s->window, size);
    s->position += size;
    return taken;
}

/* Whether a read of the file may cost a round trip. */
bool byte_stream_is_remote(const tw_file *file);

/* Refuses a small file that would take minutes or all memory to decompress. */
tw_status expansion_check(uint64_t compressed_bytes, uint64_t bytes, tw_error *error);
