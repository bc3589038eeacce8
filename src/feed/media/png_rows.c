/* Inflating takes most of a PNG's time, and ISA-L does it faster than zlib. Each row is
 * a filter's number, and then differences from a guess that the filter makes from the pixels to the
 * left and above. So nothing below a region, or to the right of it, needs to be worked out. The
 * chunks' checksums vouch for the rest. */
#include "feed/media/png_rows.h"

#include "feed/media/image_kind.h"

#include <endian.h>
#include <isa-l/crc.h>
#include <isa-l/igzip_lib.h>
#include <stdlib.h>

/* ISA-L is slow to start and to stop, so it inflates many rows at a time. */
#define STRIP_BYTES (256 * KIB)

/* After each row there is room for a whole vector. */
#define MARGIN_BYTES 16

enum {
    FILTER_NONE,
    FILTER_LEFT,
    FILTER_UP,
    FILTER_AVERAGE,
    FILTER_PAETH
};

/* One pixel, and the bytes after it, which do not matter. */
typedef uint8_t pixel_bytes __attribute__((vector_size(8)));
typedef int16_t pixel __attribute__((vector_size(16)));

typedef struct row_reader {
    cursor chunks;
    struct inflate_state inflater;
} row_reader;

bool png_next_chunk(cursor *c, png_chunk *chunk)
{
    uint32_t size = 0;
    cursor_copy(c, &size, sizeof size);
    chunk->type = cursor_bytes(c, 4);
    chunk->data = cursor_bytes(c, be32toh(size));
    cursor_copy(c, &chunk->crc, sizeof chunk->crc);
    chunk->crc = be32toh(chunk->crc);
    return !c->failed;
}

static bool is_whole(cursor c)
{
    for (png_chunk chunk; png_next_chunk(&c, &chunk);) {
        if (crc32_gzip_refl(0, (const uint8_t *)chunk.type.data, 4 + chunk.data.size) !=
            chunk.crc) {
            return false;
        }
        if (slice_is(chunk.type, "IEND")) {
            return true;
        }
    }
    return false;
}

static bool inflate_strip(row_reader *r, uint8_t *to, size_t size)
{
    struct inflate_state *s = &r->inflater;
    s->next_out = to;
    s->avail_out = (uint32_t)size;
    while (isal_inflate(s) == ISAL_DECOMP_OK) {
        png_chunk chunk;
        if (s->avail_out == 0 || s->avail_in > 0 || !png_next_chunk(&r->chunks, &chunk)) {
            return s->avail_out == 0;
        }
        if (slice_is(chunk.type, "IDAT")) {
            s->next_in = (uint8_t *)chunk.data.data;
            s->avail_in = (uint32_t)chunk.data.size;
        }
    }
    return false;
}

static inline pixel load(const uint8_t *from)
{
    pixel_bytes bytes;
    memcpy(&bytes, from, sizeof bytes);
    return __builtin_convertvector(bytes, pixel);
}

/* Adds a guess to a stored difference, and gives the sum back. */
static inline pixel restore(uint8_t *to, const uint8_t *difference, pixel guess)
{
    pixel sum = (load(difference) + guess) & 0xff;
    pixel_bytes bytes = __builtin_convertvector(sum, pixel_bytes);
    memcpy(to, &bytes, sizeof bytes);
    return sum;
}

static inline pixel choose(pixel condition, pixel yes, pixel no)
{
    return (yes & condition) | (no & ~condition);
}

static inline pixel magnitude(pixel p)
{
    return (p ^ (p >> 15)) - (p >> 15);
}

/* The neighbour that is nearest to left + up - corner. */
static inline pixel paeth(pixel left, pixel up, pixel corner)
{
    pixel from_left = magnitude(up - corner);
    pixel from_up = magnitude(left - corner);
    pixel from_corner = magnitude(left + up - corner - corner);
    return choose((from_left > from_up) | (from_left > from_corner),
                  choose(from_up > from_corner, corner, up), left);
}

static bool unfilter(const uint8_t *stored, const uint8_t *above, uint8_t *restrict row,
                     size_t size, size_t step)
{
    uint8_t filter = *stored++;
    pixel left = {0};
    pixel corner = {0};
    if (filter == FILTER_NONE) {
        memcpy(row, stored, size);
    }
    for (size_t at = 0; filter == FILTER_UP && at < size; at += sizeof(pixel_bytes)) {
        restore(row + at, stored + at, load(above + at));
    }
    for (size_t at = 0; filter == FILTER_LEFT && at < size; at += step) {
        left = restore(row + at, stored + at, left);
    }
    for (size_t at = 0; filter == FILTER_AVERAGE && at < size; at += step) {
        left = restore(row + at, stored + at, (left + load(above + at)) >> 1);
    }
    for (size_t at = 0; filter == FILTER_PAETH && at < size; at += step) {
        pixel up = load(above + at);
        left = restore(row + at, stored + at, paeth(left, up, corner));
        corner = up;
    }
    return filter <= FILTER_PAETH;
}

static void copy_colours(const uint8_t *from, size_t channels, size_t count, uint8_t *to)
{
    if (channels == 3) {
        memcpy(to, from, 3 * count);
    }
    for (size_t x = 0; channels == 4 && x < count; x++) {
        memcpy(to + 3 * x, from + 4 * x, 3);
    }
}

bool png_read_rows(slice data, uint32_t width, unsigned channels, const image_region *region,
                   buffer *pixels)
{
    size_t stored_bytes = 1 + (size_t)width * channels;
    size_t strip_rows = MAX(STRIP_BYTES / stored_bytes, 1);
    size_t row_bytes = (size_t)region->x.end * channels;
    size_t count = region_pixels(region, region->x);
    size_t bottom = (size_t)region->y.end;
    cursor chunks = {slice_from(data, PNG_SIGNATURE_BYTES)};
    uint8_t *to = image_allocate(pixels, 3 * count * region_pixels(region, region->y));
    size_t slot_bytes = row_bytes + MARGIN_BYTES;
    row_reader *r = malloc(sizeof *r + 2 * slot_bytes + strip_rows * stored_bytes + MARGIN_BYTES);
    if (!to || !r || !is_whole(chunks)) {
        free(r);
        return false;
    }
    uint8_t *two_rows = memset(r + 1, 0, 2 * slot_bytes);
    uint8_t *strip = two_rows + 2 * slot_bytes;
    r->chunks = chunks;
    isal_inflate_init(&r->inflater);
    r->inflater.crc_flag = ISAL_ZLIB;
    bool sound = true;
    for (size_t y = 0; sound && y < bottom; y++) {
        if (y % strip_rows == 0) {
            sound = inflate_strip(r, strip, MIN(strip_rows, bottom - y) * stored_bytes);
        }
        uint8_t *row = two_rows + y % 2 * slot_bytes;
        sound = sound && unfilter(strip + y % strip_rows * stored_bytes,
                                  two_rows + (y + 1) % 2 * slot_bytes, row, row_bytes, channels);
        if (y >= (size_t)region->y.start) {
            copy_colours(row + (size_t)region->x.start * channels, channels, count, to);
            to += 3 * count;
        }
    }
    free(r);
    return sound;
}
