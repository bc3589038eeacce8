#include "feed/readers/stream_groups.h"

#define GROUP_BYTES MIB

/* Of a remote file. Several groups are open at once, so their reads are small. Only where rows are
 * passed over, as in a resume, does everything wait for one stream. */
#define READ_BYTES (2 * MIB)
#define CATCH_UP_READ_BYTES (16 * MIB)
#define CATCH_UP_SHARE 64

/* A window is touched only as it fills, and text seldom shrinks more than this. */
#define USUAL_RATIO_MAX 16

bool group_cutter_find(group_cutter *c, uint64_t position, access_point *next)
{
    const byte_stream *s = c->stream;
    const access_point *points = BUFFER_ITEMS(s->points, access_point);
    *next = s->codec ? (access_point){0} : (access_point){position, position};
    while (c->points_passed < BUFFER_COUNT(s->points, access_point) &&
           points[c->points_passed].position <= position) {
        *next = points[c->points_passed++];
    }
    return next->position >= c->start.position + GROUP_BYTES;
}

tw_status group_cutter_add(group_cutter *c, file_index *x, uint64_t row_count, buffer *notes,
                           const access_point *next, tw_error *error)
{
    const access_point at = c->start;
    uint64_t end = next ? next->offset : c->stream->file->size;
    c->start = next ? *next : at;
    if (at.state_size > 0) {
        buffer_append(notes, c->stream->states.data + at.state, at.state_size);
    }
    tw_row_group group = {row_count, at.offset, end - at.offset, at.state_size};
    return notes->failed ? fail_memory(error)
                         : index_add_group(x, group, buffer_slice(notes), error);
}

slice stream_group_notes(const group_request *request)
{
    slice notes = request->notes;
    return (slice){notes.data, notes.size - MIN(request->group.note, notes.size)};
}

static size_t remote_read_bytes(const group_request *request)
{
    uint64_t most = request->first > 0 ? request->bytes_max / CATCH_UP_SHARE : 0;
    return clamp(most, READ_BYTES, CATCH_UP_READ_BYTES);
}

tw_status stream_group_open(byte_stream *s, const group_request *request, tw_error *error)
{
    stream_part where = {request->group.offset, request->group.size,
                         slice_from(request->notes, stream_group_notes(request).size),
                         remote_read_bytes(request)};
    return byte_stream_open_part(s, request->file, &where, error);
}

tw_status stream_group_measure(const group_request *request, uint64_t *bytes, tw_error *error)
{
    const tw_row_group *g = &request->group;
    *bytes = GROUP_USUAL_BYTES - READ_BYTES + remote_read_bytes(request);
    /* A group that comes in one read is not worth a second request. */
    if (g->note > 0 || g->size <= READ_BYTES) {
        return TW_OK;
    }
    char start[CODEC_HEADER_BYTES];
    TRY(file_read(request->file, g->offset, sizeof start, start, error));
    *bytes += MIN(codec_window_bytes((slice){start, sizeof start}), g->size * USUAL_RATIO_MAX);
    return TW_OK;
}
