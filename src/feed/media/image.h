/* What is known of an image, and which of its pixels are wanted. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define IMAGE_PIXELS_MAX ((uint64_t)1 << 28)

typedef struct image_facts {
    uint32_t width;
    uint32_t height;
    bool suits_gpu; /* a whole, plain JPEG of a kind that the GPU's decoders get right */
    bool halves_x;  /* its chroma */
    bool halves_y;
    uint32_t intervals;     /* between its restart markers, if it suits a GPU */
    uint64_t working_bytes; /* that the CPU's decoder holds beside the pixels */
    bool ends_early;        /* or may do so, which only decoding all of it shows */
    bool needs_fallback;
    uint32_t orientation; /* EXIF's, from 2 to 8, if decoding applies one; else 0 */
} image_facts;

typedef struct image_span {
    int start;
    int end;
} image_span;

/* A rectangle of an image, in the image's own pixels. Each decoded pixel stands for `shrink` of
 * those in each direction, so the rectangle may reach past the image by less than that. */
typedef struct image_region {
    image_span x;
    image_span y;
    int shrink; /* 1, 2, 4 or 8 */
} image_region;

static inline image_region image_whole(uint32_t width, uint32_t height)
{
    return (image_region){{0, (int)width}, {0, (int)height}, 1};
}

/* The decoded pixels in one of a region's spans. */
static inline size_t region_pixels(const image_region *region, image_span side)
{
    return (size_t)((side.end - side.start) / region->shrink);
}
