/* WAV, MP4, Matroska and Ogg files are each a row of *chunks*, which begin with their own sizes. */
#include "feed/media/input.h"

#include <inttypes.h>

/* The longest header is an Ogg page's. */
#define OGG_HEADER_BYTES 27
#define HEADER_MAX_BYTES (OGG_HEADER_BYTES + 255)

/* Programs that write a WAV file to a pipe give its size as about 2 GiB, or as all ones. */
#define PIPED_SIZE_MIN 0x7FFFF000
#define PIPED_SIZE_MAX 0x80000000

#define EBML_ID_BYTES 4

typedef struct chunk_size {
    uint64_t bytes; /* with the header; 0 if it is not stated, or this is no chunk */
    bool is_last;   /* of those that matter */
} chunk_size;

static uint64_t big_endian(const uint8_t *bytes, size_t count)
{
    uint64_t value = 0;
    for (size_t i = 0; i < count; i++) {
        value = value << 8 | bytes[i];
    }
    return value;
}

static chunk_size measure_riff_chunk(const uint8_t *header)
{
    uint32_t size = 0;
    memcpy(&size, header + 4, sizeof size);
    if (memcmp(header, "data", 4) != 0) {
        return (chunk_size){8 + align_up(size, 2)};
    }
    bool is_piped = size == UINT32_MAX || (size >= PIPED_SIZE_MIN && size <= PIPED_SIZE_MAX);
    return (chunk_size){is_piped ? 0 : 8 + (uint64_t)size, true};
}

/* What follows the media data is either the index, which FFmpeg misses by itself, or a trailer. */
static chunk_size measure_mp4_box(const uint8_t *header)
{
    uint64_t size = big_endian(header, 4);
    return (chunk_size){size == 1 ? big_endian(header + 8, 8) : size,
                        memcmp(header + 4, "mdat", 4) == 0};
}

/* The file is a header and a segment. A size's leading zeros count its bytes. */
static chunk_size measure_ebml_element(const uint8_t *header)
{
    const uint8_t *size = header + EBML_ID_BYTES;
    bool is_segment = memcmp(header, "\x18\x53\x80\x67", EBML_ID_BYTES) == 0;
    if (size[0] == 0 || (!is_segment && header[0] != 0x1A)) {
        return (chunk_size){0};
    }
    size_t count = (size_t)__builtin_clz(size[0]) - 23;
    uint64_t unknown = ((uint64_t)1 << 7 * count) - 1;
    uint64_t value = big_endian(size, count) & unknown;
    return (chunk_size){value == unknown ? 0 : EBML_ID_BYTES + count + value, is_segment};
}

static chunk_size measure_ogg_page(const uint8_t *header)
{
    if (memcmp(header, "OggS", 4) != 0) {
        return (chunk_size){0};
    }
    size_t segments = header[OGG_HEADER_BYTES - 1];
    uint64_t size = OGG_HEADER_BYTES + segments;
    for (size_t i = 0; i < segments; i++) {
        size += header[OGG_HEADER_BYTES + i];
    }
    return (chunk_size){size};
}

static const struct {
    size_t magic_at;
    const char *magic; /* four bytes */
    size_t first_chunk;
    chunk_size (*measure)(const uint8_t *header);
} containers[] = {
    {8, "WAVE", 12, measure_riff_chunk},
    {4, "ftyp", 0, measure_mp4_box},
    {0, "\x1A\x45\xDF\xA3", 0, measure_ebml_element},
    {0, "OggS", 0, measure_ogg_page},
};

tw_status media_read(const media_input *in, uint64_t offset, size_t size, void *to, tw_error *error)
{
    if (*in->cancelled) {
        return fail_cancelled(error);
    }
    if (!in->bytes) {
        return in->read(in->context, offset, size, to, error);
    }
    memcpy(to, in->bytes + offset, size);
    return TW_OK;
}

/* Past the end of the file, it gives zeros. */
static tw_status read_header(const media_input *in, uint64_t offset, uint8_t *header,
                             tw_error *error)
{
    memset(header, 0, HEADER_MAX_BYTES);
    return media_read(in, offset, MIN(HEADER_MAX_BYTES, in->size - offset), header, error);
}

tw_status media_check_is_whole(const media_input *in, tw_error *error)
{
    uint8_t header[HEADER_MAX_BYTES];
    TRY(read_header(in, 0, header, error));
    size_t kind = 0;
    while (memcmp(header + containers[kind].magic_at, containers[kind].magic, 4) != 0) {
        if (++kind == COUNT_OF(containers)) {
            return TW_OK;
        }
    }
    /* RIFX is a rare WAV with its bytes in the other order. */
    chunk_size chunk = {1, memcmp(header, "RIFX", 4) == 0};
    for (uint64_t at = containers[kind].first_chunk;
         at < in->size && chunk.bytes > 0 && !chunk.is_last; at += chunk.bytes) {
        TRY(read_header(in, at, header, error));
        chunk = containers[kind].measure(header);
        if (chunk.bytes > in->size - at) {
            return fail(error, TW_CORRUPT,
                        "the file is truncated: its header claims %" PRIu64 " more bytes",
                        chunk.bytes - (in->size - at));
        }
    }
    return TW_OK;
}
