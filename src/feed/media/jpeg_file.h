#pragma once

#include "feed/media/image.h"
#include "gpu/baseline.h"

/* Of a JPEG that suits a GPU. It copies the scan as jpeg_scan_copy does, and sets the job's tables,
 * its components and what it says of the scan. False if anything is in doubt. */
bool jpeg_read_baseline(slice data, baseline_job *job, uint8_t *scan, buffer *interval_ends);

/* Appends a JPEG of packed RGB to `file`. It has EXIF's `orientation`, unless that is 0. */
tw_status jpeg_encode(const void *pixels, uint32_t width, uint32_t height, uint32_t orientation,
                      buffer *file, tw_error *error);
