#include "feed/media/orientation.h"

#define ORIENTATION_TAG 0x0112
#define ENTRY_BYTES 12
#define TYPE_LONG 4

/* 0 past the end. */
static uint32_t read_number(slice tiff, uint64_t at, size_t size)
{
    uint32_t value = 0;
    for (size_t i = 0; at + size <= tiff.size && i < size; i++) {
        value = value << 8 | (uint8_t)tiff.data[at + (tiff.data[0] == 'M' ? i : size - 1 - i)];
    }
    return value;
}

/* The block is a TIFF file, whose first directory has the tag. */
uint32_t orientation_read(slice exif)
{
    static const slice prefix = {"Exif\0", 6};
    slice tiff = slice_starts_with(exif, prefix) ? slice_from(exif, prefix.size) : exif;
    if (read_number(tiff, 2, 2) != 42) {
        return 0;
    }
    uint64_t at = read_number(tiff, 4, 4);
    uint32_t entries = read_number(tiff, at, 2);
    for (at += 2; entries-- > 0; at += ENTRY_BYTES) {
        if (read_number(tiff, at, 2) == ORIENTATION_TAG) {
            size_t size = read_number(tiff, at + 2, 2) == TYPE_LONG ? 4 : 2;
            uint32_t value = read_number(tiff, at + 8, size);
            return value >= 2 && value <= 8 ? value : 0;
        }
    }
    return 0;
}

/* Of the stored image's axes. */
static bool mirrors_x(uint32_t orientation)
{
    return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}

static bool mirrors_y(uint32_t orientation)
{
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

static image_region swapped(const image_facts *facts, image_region p)
{
    return orientation_swaps_sides(facts->orientation) ? (image_region){p.y, p.x, p.shrink} : p;
}

static image_region mirrored(const image_facts *facts, image_region p)
{
    image_region whole = swapped(facts, image_whole(facts->width, facts->height));
    if (mirrors_x(facts->orientation)) {
        p.x = (image_span){whole.x.end - p.x.end, whole.x.end - p.x.start};
    }
    if (mirrors_y(facts->orientation)) {
        p.y = (image_span){whole.y.end - p.y.end, whole.y.end - p.y.start};
    }
    return p;
}

image_region orientation_to_stored(const image_facts *facts, image_region upright)
{
    return mirrored(facts, swapped(facts, upright));
}

image_region orientation_to_upright(const image_facts *facts, image_region stored)
{
    return swapped(facts, mirrored(facts, stored));
}

tw_status orientation_apply(uint32_t orientation, const image_region *stored, size_t pixel_bytes,
                            buffer *pixels, tw_error *error)
{
    if (orientation == 0) {
        return TW_OK;
    }
    size_t width = region_pixels(stored, stored->x);
    size_t height = region_pixels(stored, stored->y);
    buffer upright = {0};
    char *to = buffer_extend(&upright, width * height * pixel_bytes);
    if (!to) {
        return fail_memory(error);
    }
    bool swaps = orientation_swaps_sides(orientation);
    const char *from = pixels->data;
    for (size_t y = 0; y < height; y++) {
        size_t down = mirrors_y(orientation) ? height - 1 - y : y;
        for (size_t x = 0; x < width; x++, from += pixel_bytes) {
            size_t across = mirrors_x(orientation) ? width - 1 - x : x;
            size_t place = swaps ? across * height + down : down * width + across;
            memcpy(to + place * pixel_bytes, from, pixel_bytes);
        }
    }
    buffer_free(pixels);
    *pixels = upright;
    return TW_OK;
}
