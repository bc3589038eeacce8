/* JPEG and PNG on the CPU. An image's bytes say which it is, not its name. Colours are Pillow's
 * after `convert("RGB")`: alpha, colour profiles and EXIF's orientation are ignored. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define IMAGE_PIXELS_MAX ((uint64_t)1 << 28)

typedef struct image_facts {
    uint32_t width;
    uint32_t height;
    bool suits_gpu; /* a whole, plain JPEG of a kind that nvJPEG is known to get right */
    bool halves_x;  /* its chroma */
    bool halves_y;
    uint64_t working_bytes; /* that the CPU's decoder holds beside the pixels */
} image_facts;

/* These fail with TW_CORRUPT for what is no sound image, or is past the limit. */
tw_status image_inspect(slice data, image_facts *facts, tw_error *error);

/* Takes an image that image_inspect has passed. Replaces `pixels` with packed rows of RGB. */
tw_status image_decode(slice data, buffer *pixels, tw_error *error);
