/* PNG, by libspng. It has the last word on whatever png_rows.c does not take. */
#include "feed/media/image_kind.h"
#include "feed/media/orientation.h"
#include "feed/media/png_rows.h"

#include <spng.h>

#define CHUNKS_MAX_BYTES (64 * MIB)

typedef struct png_file {
    spng_ctx *png;
    struct spng_ihdr header;
} png_file;

static bool recognises(slice data)
{
    return slice_starts_with(data, slice_of("\x89PNG"));
}

static tw_status check(int code, tw_error *error)
{
    return code == 0 ? TW_OK
           : code == SPNG_EMEM
               ? fail_memory(error)
               : fail(error, TW_CORRUPT, "the PNG does not decode: %s", spng_strerror(code));
}

/* Free its `png` even after a failure. */
static tw_status open_png(png_file *f, slice data, tw_error *error)
{
    *f = (png_file){spng_ctx_new(0)};
    if (!f->png) {
        return fail_memory(error);
    }
    spng_set_chunk_limits(f->png, CHUNKS_MAX_BYTES, CHUNKS_MAX_BYTES);
    TRY(check(spng_set_png_buffer(f->png, data.data, data.size), error));
    return check(spng_get_ihdr(f->png, &f->header), error);
}

static uint32_t find_orientation(slice data)
{
    cursor c = {slice_from(data, PNG_SIGNATURE_BYTES)};
    for (png_chunk chunk; png_next_chunk(&c, &chunk);) {
        if (slice_is(chunk.type, "eXIf")) {
            return orientation_read(chunk.data);
        }
    }
    return 0;
}

static tw_status inspect(slice data, bool reads_exif, image_facts *facts, tw_error *error)
{
    png_file f;
    tw_status status = open_png(&f, data, error);
    spng_ctx_free(f.png);
    TRY(status);
    *facts = (image_facts){f.header.width, f.header.height};
    facts->orientation = reads_exif ? find_orientation(data) : 0;
    return TW_OK;
}

static unsigned channels_of(const struct spng_ihdr *h)
{
    static const uint8_t counts[] = {[SPNG_COLOR_TYPE_GRAYSCALE] = 1,
                                     [SPNG_COLOR_TYPE_TRUECOLOR] = 3,
                                     [SPNG_COLOR_TYPE_INDEXED] = 1,
                                     [SPNG_COLOR_TYPE_GRAYSCALE_ALPHA] = 2,
                                     [SPNG_COLOR_TYPE_TRUECOLOR_ALPHA] = 4};
    return counts[h->color_type];
}

static tw_status read_colours(png_file *f, slice data, image_region *region, buffer *pixels,
                              tw_error *error)
{
    const struct spng_ihdr *h = &f->header;
    region->shrink = 1;
    if (h->bit_depth == 8 && channels_of(h) >= 3 && !h->interlace_method &&
        png_read_rows(data, h->width, channels_of(h), region, pixels)) {
        return TW_OK;
    }
    *region = image_whole(h->width, h->height);
    size_t size = 3 * (size_t)h->width * h->height;
    if (!image_allocate(pixels, size)) {
        return fail_memory(error);
    }
    return check(spng_decode_image(f->png, pixels->data, size, SPNG_FMT_RGB8, 0), error);
}

static tw_status decode(slice data, const image_facts *facts, image_region *region, buffer *pixels,
                        tw_error *error)
{
    png_file f;
    tw_status status = open_png(&f, data, error);
    status = status == TW_OK ? read_colours(&f, data, region, pixels, error) : status;
    spng_ctx_free(f.png);
    return status;
}

/* Of a row in SPNG_FMT_PNG, whose 16-bit numbers are in the host's order. */
static uint32_t row_value(const uint8_t *row, size_t place, unsigned bits)
{
    if (bits >= 8) {
        return bits == 8 ? row[place] : row[2 * place] | (uint32_t)row[2 * place + 1] << 8;
    }
    return (uint32_t)row[place * bits / 8] >> (8 - bits - place * bits % 8) & ((1U << bits) - 1);
}

static tw_status read_classes(png_file *f, buffer *stored, buffer *classes, tw_error *error)
{
    const struct spng_ihdr *h = &f->header;
    size_t size = 0;
    TRY(check(spng_decoded_image_size(f->png, SPNG_FMT_PNG, &size), error));
    uint32_t *to = image_allocate(classes, sizeof *to * h->width * h->height);
    if (!to || !image_allocate(stored, size)) {
        return fail_memory(error);
    }
    /* libspng adds an interlaced image's bits to what is there. */
    memset(stored->data, 0, size);
    TRY(check(spng_decode_image(f->png, stored->data, size, SPNG_FMT_PNG, 0), error));
    unsigned bits = h->bit_depth;
    size_t channels = channels_of(h);
    /* Optimisers store greys in 2 or 4 bits where that loses nothing, and Pillow widens them. */
    bool widens = h->color_type == SPNG_COLOR_TYPE_GRAYSCALE && (bits == 2 || bits == 4);
    uint32_t factor = widens ? 255 / ((1U << bits) - 1) : 1;
    for (size_t y = 0; y < h->height; y++) {
        const uint8_t *row = (const uint8_t *)stored->data + y * (size / h->height);
        for (size_t at = 0; at < h->width * channels; at += channels) {
            uint32_t value = row_value(row, at, bits);
            if (channels >= 3 &&
                (row_value(row, at + 1, bits) != value || row_value(row, at + 2, bits) != value)) {
                return image_fail_colours(error);
            }
            *to++ = value * factor;
        }
    }
    return TW_OK;
}

static tw_status decode_classes(slice data, buffer *classes, tw_error *error)
{
    png_file f;
    buffer stored = {0};
    tw_status status = open_png(&f, data, error);
    status = status == TW_OK ? read_classes(&f, &stored, classes, error) : status;
    buffer_free(&stored);
    spng_ctx_free(f.png);
    return status;
}

const image_kind png_kind = {recognises, inspect, decode, decode_classes};
