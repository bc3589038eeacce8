/* EXIF's orientation, a number from 1 to 8 that says how to mirror and turn a stored image. */
#pragma once

#include "feed/media/image.h"

/* From the bytes of an EXIF block. 0 if it states none, or if the image is upright already. */
uint32_t orientation_read(slice exif);

static inline bool orientation_swaps_sides(uint32_t orientation)
{
    return orientation >= 5;
}

/* These take the facts of the upright image. */
image_region orientation_to_stored(const image_facts *facts, image_region upright);
image_region orientation_to_upright(const image_facts *facts, image_region stored);

/* Turns the decoded pixels of a stored region upright. */
tw_status orientation_apply(uint32_t orientation, const image_region *stored, size_t pixel_bytes,
                            buffer *pixels, tw_error *error);
