#include "feed/readers/byte_stream.h"

#include <inttypes.h>

/* A local read should stay in the CPU's cache, and a remote one be worth its round trip. */
#define LOCAL_READ_BYTES (256 * KIB)
#define REMOTE_READ_BYTES (8 * MIB)
#define OVERRUN_READ_BYTES (64 * KIB)
#define DECOMPRESS_BYTES (256 * KIB)

/* After this much of a file with no access point, the decompressor is fed in steps that are shorter
 * than a block's header, until its state can be saved. Those steps end at the same offsets however
 * the file is read, so every copy of it gets the same points. */
#define POINT_SPACING_BYTES (16 * MIB)
#define POINT_SEARCH_BYTES (256 * KIB)
#define POINT_STEP_BYTES 32

/* Text shrinks 3 to 20 times, and deflate can reach 1,032. */
#define EXPANSION_FREE_BYTES (128 * MIB)
#define EXPANSION_RATIO_MAX 500

tw_status expansion_check(uint64_t compressed_bytes, uint64_t bytes, tw_error *error)
{
    if (bytes <= EXPANSION_FREE_BYTES ||
        (bytes - EXPANSION_FREE_BYTES) / EXPANSION_RATIO_MAX <= compressed_bytes) {
        return TW_OK;
    }
    return fail(error, TW_CORRUPT,
                "%" PRIu64 " bytes of it expand to %" PRIu64 " MiB, past the limit of %" PRIu64
                " MiB plus %d times their size; if the file is sound, decompress it first",
                compressed_bytes, bytes / MIB, EXPANSION_FREE_BYTES / MIB, EXPANSION_RATIO_MAX);
}

/* Appends the file's next bytes, if it has any. */
static tw_status read_more(byte_stream *s, buffer *to, tw_error *error)
{
    uint64_t size = s->likely_end - s->next_offset;
    if (s->next_offset >= s->likely_end) {
        size = MAX(s->next_offset - s->likely_end, OVERRUN_READ_BYTES);
    }
    size = MIN(MIN(size, s->read_bytes), s->file->size - s->next_offset);
    if (!buffer_reserve(to, size + 1)) {
        return fail_memory(error);
    }
    if (size > 0) {
        TRY(file_read(s->file, s->next_offset, size, to->data + to->size, error));
    }
    to->size += size;
    s->next_offset += size;
    return TW_OK;
}

static tw_status start(byte_stream *s, tw_error *error)
{
    TRY(read_more(s, &s->memory, error));
    s->window = buffer_slice(&s->memory);
    const char *lacking = codec_lacking(s->window);
    if (lacking) {
        return fail(error, TW_UNSUPPORTED,
                    "the file is compressed with %s; only gzip and zstd are read in place, so "
                    "compress it with one of those",
                    lacking);
    }
    s->codec = codec_of(s->window);
    if (!s->codec) {
        return TW_OK;
    }
    s->compressed = s->memory;
    s->pending = s->window;
    s->memory = (buffer){0};
    s->window = slice_of("");
    return decompressor_open(s->codec, &s->decompressor, error);
}

bool byte_stream_is_remote(const tw_file *file)
{
    return file->dataset->ops->is_remote || file->dataset->ops->files_are_cache;
}

tw_status byte_stream_open(byte_stream *s, tw_file *file, tw_error *error)
{
    *s = (byte_stream){.file = file, .likely_end = file->size};
    s->read_bytes = byte_stream_is_remote(file) ? REMOTE_READ_BYTES : LOCAL_READ_BYTES;
    return start(s, error);
}

tw_status byte_stream_open_part(byte_stream *s, tw_file *file, const stream_part *where,
                                tw_error *error)
{
    uint64_t offset = MIN(where->offset, file->size);
    *s = (byte_stream){slice_of(""), .file = file, .first_offset = offset, .next_offset = offset};
    s->likely_end = offset + MIN(where->size, file->size - offset);
    s->read_bytes = byte_stream_is_remote(file) ? where->remote_read_bytes : LOCAL_READ_BYTES;
    if (where->state.size == 0) {
        return start(s, error);
    }
    s->codec = &gzip_codec;
    TRY(decompressor_open(s->codec, &s->decompressor, error));
    return decompressor_restore(s->decompressor, where->state, error);
}

void byte_stream_close(byte_stream *s)
{
    decompressor_close(s->decompressor);
    buffer_free(&s->memory);
    buffer_free(&s->compressed);
    buffer_free(&s->points);
    buffer_free(&s->states);
    *s = (byte_stream){0};
}

/* ---- Access points ---- */

static uint64_t offset_reached(const byte_stream *s)
{
    return s->next_offset - s->pending.size;
}

/* Whether the byte at this offset is fed in a small step. */
static bool is_searched(const byte_stream *s, uint64_t offset)
{
    uint64_t since = offset - align_down(s->last_point_offset, POINT_STEP_BYTES);
    return since >= POINT_SPACING_BYTES && since % POINT_SPACING_BYTES < POINT_SEARCH_BYTES;
}

static size_t step_bytes(const byte_stream *s)
{
    if (!s->notes_points || !decompressor_may_save(s->decompressor)) {
        return s->pending.size;
    }
    uint64_t since = offset_reached(s) - align_down(s->last_point_offset, POINT_STEP_BYTES);
    uint64_t unit = is_searched(s, offset_reached(s)) ? POINT_STEP_BYTES : POINT_SPACING_BYTES;
    return MIN(s->pending.size, unit - since % unit);
}

static tw_status note_point(byte_stream *s, tw_error *error)
{
    access_point here = {offset_reached(s), s->position + s->memory.size, s->states.size};
    if (decompressor_is_between_frames(s->decompressor)) {
        if (here.position == 0 || codec_of(s->pending) != s->codec) {
            return TW_OK;
        }
    } else if (here.offset % POINT_STEP_BYTES != 0 || !is_searched(s, here.offset - 1) ||
               !decompressor_save(s->decompressor, &s->states)) {
        return TW_OK;
    }
    here.state_size = s->states.size - here.state;
    s->last_point_offset = here.offset;
    buffer_append(&s->points, &here, sizeof here);
    if (s->points.failed || s->states.failed) {
        return fail_memory(error);
    }
    /* This stream goes on from the saved state too, so the member's checksum vouches for it. */
    return here.state_size == 0
               ? TW_OK
               : decompressor_restore(s->decompressor,
                                      slice_from(buffer_slice(&s->states), here.state), error);
}

/* ---- Reading ---- */

/* Appends what one step of the decompressor gives, which may be nothing. */
static tw_status decompress_some(byte_stream *s, tw_error *error)
{
    /* Whether a frame is noted must not depend on where a read ends. */
    bool needs_magic = s->notes_points && decompressor_is_between_frames(s->decompressor);
    if (s->pending.size < (needs_magic ? CODEC_MAGIC_BYTES : 1)) {
        if (s->pending.size > 0) {
            memmove(s->compressed.data, s->pending.data, s->pending.size);
        }
        s->compressed.size = s->pending.size;
        TRY(read_more(s, &s->compressed, error));
        s->pending = buffer_slice(&s->compressed);
    }
    bool is_drained = s->pending.size == 0;
    TRY(expansion_check(offset_reached(s) - s->first_offset, s->position + s->memory.size, error));
    if (s->notes_points && offset_reached(s) > s->last_point_offset) {
        TRY(note_point(s, error));
    }
    if (!buffer_reserve(&s->memory, DECOMPRESS_BYTES)) {
        return fail_memory(error);
    }
    size_t made = 0;
    size_t given = step_bytes(s);
    slice input = {s->pending.data, given};
    TRY(decompressor_run(s->decompressor, &input, s->memory.data + s->memory.size, DECOMPRESS_BYTES,
                         &made, error));
    s->pending = slice_from(s->pending, given - input.size);
    s->memory.size += made;
    s->has_ended = is_drained && made == 0;
    return s->has_ended ? decompressor_finish(s->decompressor, error) : TW_OK;
}

tw_status byte_stream_extend(byte_stream *s, tw_error *error)
{
    TRY(interrupter_check(s->file->stop, error));
    size_t before = s->window.size;
    if (before > 0 && s->window.data != s->memory.data) {
        memmove(s->memory.data, s->window.data, before);
    }
    s->memory.size = before;
    tw_status status = TW_OK;
    if (!s->codec) {
        status = read_more(s, &s->memory, error);
        s->has_ended = s->memory.size == before;
    }
    while (status == TW_OK && s->memory.size == before && !s->has_ended) {
        status = decompress_some(s, error);
    }
    s->window = buffer_slice(&s->memory);
    return status;
}

tw_status byte_stream_need(byte_stream *s, size_t size, tw_error *error)
{
    while (s->window.size < size && !s->has_ended) {
        TRY(byte_stream_extend(s, error));
    }
    return TW_OK;
}

tw_status byte_stream_seek(byte_stream *s, uint64_t position, bool *reached, tw_error *error)
{
    for (;;) {
        byte_stream_take(s, MIN(position - s->position, s->window.size));
        if (!s->codec) {
            uint64_t unread = MIN(position - s->position, s->file->size - s->next_offset);
            s->next_offset += unread;
            s->position += unread;
        }
        *reached = s->position == position;
        if (*reached || s->has_ended) {
            return TW_OK;
        }
        TRY(byte_stream_extend(s, error));
    }
}

tw_status byte_stream_line(byte_stream *s, slice *line, tw_error *error)
{
    for (size_t searched = 0;;) {
        const char *end = memchr(s->window.data + searched, '\n', s->window.size - searched);
        if (end || s->has_ended) {
            *line = byte_stream_take(s, end ? (size_t)(end + 1 - s->window.data) : s->window.size);
            return TW_OK;
        }
        if (s->window.size > STREAM_RECORD_MAX_BYTES) {
            return fail(error, TW_CORRUPT, "a line is longer than the limit of %" PRIu64 " MiB",
                        STREAM_RECORD_MAX_BYTES / MIB);
        }
        searched = s->window.size;
        TRY(byte_stream_extend(s, error));
    }
}
