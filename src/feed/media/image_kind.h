/* The table of the kinds of image that the library decodes itself. A kind sees an image as it is
 * stored, and image_file.c turns it upright. */
#pragma once

#include "feed/media/image.h"

typedef struct image_kind {
    bool (*recognises)(slice data);

    tw_status (*inspect)(slice data, bool reads_exif, image_facts *facts, tw_error *error);
    tw_status (*decode)(slice data, const image_facts *facts, image_region *region, buffer *pixels,
                        tw_error *error);

    /* These two may be NULL. Without the first, classes are the grey values of `decode`. */
    tw_status (*decode_classes)(slice data, buffer *classes, tw_error *error);
    bool (*is_too_costly)(slice data); /* so no fallback gets it */
} image_kind;

extern const image_kind jpeg_kind, png_kind, webp_kind;

/* Empties a buffer, and gives it this size. NULL if memory runs out. */
static inline void *image_allocate(buffer *pixels, size_t size)
{
    buffer_clear(pixels);
    return buffer_extend(pixels, size);
}

static inline tw_status image_fail_colours(tw_error *error)
{
    return fail(error, TW_CORRUPT,
                "the mask has colours; expected class numbers, as grey values or with a palette");
}
