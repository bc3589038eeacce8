/* The quick way through the usual progressive JPEG. */
#pragma once

#include "feed/media/image.h"

/* Each scan of a progressive JPEG costs a pass over the image, and can be a few bytes long. */
#define JPEG_SCANS_MAX 256

struct jpeg_decompress_struct;

/* Takes a decompression that has begun in libjpeg's buffered-image mode, and gives it the finished
 * coefficients of `region`. Its output pass for the first scan then makes the final pixels there.
 * False if anything is in doubt; libjpeg must then start again by itself. It fails, as libjpeg
 * does, through the error manager. `interval_ends` is for its own use. */
bool jpeg_read_progressive(struct jpeg_decompress_struct *info, const image_region *region,
                           buffer *interval_ends);
