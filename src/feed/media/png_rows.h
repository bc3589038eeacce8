/* The quick way through the usual PNG: RGB or RGBA of 8 bits, and not interlaced. */
#pragma once

#include "feed/media/image.h"

#define PNG_SIGNATURE_BYTES 8

typedef struct png_chunk {
    slice type;
    slice data;
    uint32_t crc;
} png_chunk;

/* False at the end of the file, and for a chunk that is cut short. */
bool png_next_chunk(cursor *c, png_chunk *chunk);

/* Decodes exactly `region`, whose `shrink` is 1. False if anything is in doubt or memory runs out.
 */
bool png_read_rows(slice data, uint32_t width, unsigned channels, const image_region *region,
                   buffer *pixels);
