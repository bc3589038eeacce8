#pragma once

#include "feed/media/image.h"

/* Appends a JPEG of packed RGB to `file`. It has EXIF's `orientation`, unless that is 0. */
tw_status jpeg_encode(const void *pixels, uint32_t width, uint32_t height, uint32_t orientation,
                      buffer *file, tw_error *error);
