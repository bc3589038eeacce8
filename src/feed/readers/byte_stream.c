#include "feed/readers/byte_stream.h"

#include <inttypes.h>

/* A local read should stay in the CPU's cache, and a remote one be worth its round trip. */
#define LOCAL_READ_BYTES (256 * KIB)
#define REMOTE_READ_BYTES (8 * MIB)
#define REMOTE_PART_READ_BYTES (2 * MIB)
#define OVERRUN_READ_BYTES (64 * KIB)
#define DECOMPRESS_BYTES (256 * KIB)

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
    uint64_t size = s->next_offset < s->likely_end
                        ? MIN(s->read_bytes, s->likely_end - s->next_offset)
                        : MIN(OVERRUN_READ_BYTES, s->file->size - s->next_offset);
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

tw_status byte_stream_open_part(byte_stream *s, tw_file *file, uint64_t offset, uint64_t size,
                                tw_error *error)
{
    offset = MIN(offset, file->size);
    *s = (byte_stream){.file = file, .first_offset = offset, .next_offset = offset};
    s->likely_end = offset + MIN(size, file->size - offset);
    s->read_bytes = byte_stream_is_remote(file) ? REMOTE_PART_READ_BYTES : LOCAL_READ_BYTES;
    return start(s, error);
}

void byte_stream_close(byte_stream *s)
{
    decompressor_close(s->decompressor);
    buffer_free(&s->memory);
    buffer_free(&s->compressed);
    buffer_free(&s->frames);
    *s = (byte_stream){0};
}

/* Appends what one step of the decompressor gives, which may be nothing. */
static tw_status decompress_some(byte_stream *s, tw_error *error)
{
    if (s->pending.size == 0) {
        buffer_clear(&s->compressed);
        TRY(read_more(s, &s->compressed, error));
        s->pending = buffer_slice(&s->compressed);
    }
    bool is_drained = s->pending.size == 0;
    frame_start here = {s->next_offset - s->pending.size, s->position + s->memory.size};
    TRY(expansion_check(here.offset - s->first_offset, here.position, error));
    if (s->notes_frames && here.position > 0 && decompressor_is_between_frames(s->decompressor) &&
        codec_of(s->pending) == s->codec) {
        buffer_append(&s->frames, &here, sizeof here);
    }
    if (s->frames.failed || !buffer_reserve(&s->memory, DECOMPRESS_BYTES)) {
        return fail_memory(error);
    }
    size_t made = 0;
    TRY(decompressor_run(s->decompressor, &s->pending, s->memory.data + s->memory.size,
                         DECOMPRESS_BYTES, &made, error));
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
