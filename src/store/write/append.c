#include "store/write/append.h"

#include "base/crc32c.h"
#include "base/io.h"

#include <stdio.h>

/* Large writes make large folios in the page cache, which map and pin much faster. */
#define WRITE_BYTES (2 * MIB)

tw_status segment_start(segment *s, tw_store *store, int locks_fd, tw_error *error)
{
    uint32_t id = 0;
    int fd = -1;
    TRY(store->backend->segments->create(store, locks_fd, &id, &fd, error));
    *s = (segment){.store = store, .id = id, .fd = fd};
    segment_header header = {.magic = SEGMENT_MAGIC, .version = SEGMENT_VERSION, .id = id};
    header.crc = header_crc(&header);
    return segment_append(s, &header, sizeof header, error);
}

/* Writes the bytes that come just before `s->end`. */
static tw_status write_tail(segment *s, const void *data, size_t size, tw_error *error)
{
    int code = io_write(s->fd, data, size, s->end - size);
    if (code != 0) {
        return fail_segment(s->store, s->id, code, "write", error);
    }
    uint64_t from = align_down(s->end - size, WRITE_BYTES);
    uint64_t to = align_down(s->end, WRITE_BYTES);
    if (to > from && !store_is_remote(s->store)) {
        io_start_sync(s->fd, from, to - from);
    }
    return TW_OK;
}

static tw_status flush(segment *s, tw_error *error)
{
    size_t size = s->pending.size;
    buffer_clear(&s->pending);
    return write_tail(s, s->pending.data, size, error);
}

tw_status segment_append(segment *s, const void *data, size_t size, tw_error *error)
{
    for (slice rest = {data, size}; rest.size > 0;) {
        size_t room = WRITE_BYTES - s->end % WRITE_BYTES;
        size_t taken = MIN(room, rest.size);
        s->end += taken;
        if (taken == room && s->pending.size == 0) {
            TRY(write_tail(s, rest.data, taken, error));
        } else {
            buffer_append(&s->pending, rest.data, taken);
            if (s->pending.failed) {
                return fail_memory(error);
            }
            if (taken == room) {
                TRY(flush(s, error));
            }
        }
        rest = slice_from(rest, taken);
    }
    return TW_OK;
}

static tw_status pad_to(segment *s, uint64_t offset, tw_error *error)
{
    static const char zeros[DIRECT_ALIGN];
    return segment_append(s, zeros, offset - s->end, error);
}

static tw_status open_frame(segment *s, tw_error *error)
{
    if (s->frame != 0) {
        return TW_OK;
    }
    s->frame = frame_after(s->end);
    return pad_to(s, s->frame + sizeof(frame_header), error);
}

tw_status segment_align(segment *s, uint64_t size, tw_error *error)
{
    TRY(open_frame(s, error));
    return pad_to(s, align_up(s->end, extent_alignment(size)), error);
}

tw_status segment_skip(segment *s, uint64_t size, tw_error *error)
{
    TRY(flush(s, error));
    s->end += size;
    return TW_OK;
}

tw_status segment_put(segment *s, slice data, buffer *sums, extent *e, tw_error *error)
{
    buffer_clear(sums);
    block_sums_append(sums, data.data, data.size);
    if (sums->failed) {
        return fail_memory(error);
    }
    TRY(segment_align(s, data.size, error));
    *e = (extent){s->id, (uint32_t)data.size, s->end,
                  block_sums_join(BUFFER_ITEMS(*sums, uint32_t), data.size)};
    TRY(segment_append(s, data.data, data.size, error));
    return segment_append(s, sums->data, extent_table_bytes(data.size), error);
}

tw_status segment_describe(segment *s, url name, slice record, tw_error *error)
{
    TRY(open_frame(s, error));
    bool same = s->directory.size > 0 && slice_equal(name.bucket, slice_of(s->bucket));
    if (!same) {
        snprintf(s->bucket, sizeof s->bucket, "%.*s", SLICE_ARG(name.bucket));
    }
    buffer_put_slice(&s->directory, same ? slice_of("") : name.bucket);
    buffer_put_slice(&s->directory, name.key);
    buffer_put_slice(&s->directory, record);
    return s->directory.failed ? fail_memory(error) : TW_OK;
}

static tw_status finish_frame(segment *s, tw_error *error)
{
    frame_header frame = {
        .offset = s->frame,
        .data_size = s->end - s->frame - sizeof frame,
        .directory_size = s->directory.size,
        .directory_crc = crc32c(s->directory.data, s->directory.size),
    };
    frame.crc = header_crc(&frame);
    TRY(segment_append(s, s->directory.data, s->directory.size, error));
    TRY(flush(s, error));
    buffer_clear(&s->directory);
    s->frame = 0;
    int code = io_write(s->fd, &frame, sizeof frame, frame.offset);
    return code ? fail_segment(s->store, s->id, code, "write", error) : TW_OK;
}

tw_status segment_sync(segment *s, tw_error *error)
{
    if (s->frame == 0) {
        return TW_OK;
    }
    TRY(finish_frame(s, error));
    if (store_is_remote(s->store)) {
        return TW_OK;
    }
    int code = io_sync(s->fd);
    if (code == 0 && !s->name_synced) {
        code = io_sync_folder(s->store->folder_fd, SEGMENTS_NAME);
        s->name_synced = true;
    }
    return code ? fail_segment(s->store, s->id, code, "sync", error) : TW_OK;
}

void segment_close(segment *s)
{
    if (s->id != 0) {
        io_close(&s->fd);
    }
    buffer_free(&s->pending);
    buffer_free(&s->directory);
    *s = (segment){0};
}
