/* Decodes ordinary FLAC files (RFC 9639) to mono, with the same result as FFmpeg in less time. It
 * judges nothing: a file that it refuses may be damaged, or only of a rare kind. */
#pragma once

#include "base/buffer.h"

typedef struct flac_file {
    slice rest; /* the frames that have not been decoded */
    uint32_t rate;
    uint32_t channels;
    uint32_t bits;
    uint64_t samples; /* of one channel; 0 if that is not stated */
} flac_file;

bool flac_open(flac_file *f, slice bytes);

/* Replaces `mono` with the next frame's samples, as floats. The caller checks the CRC-16 of the
 * bytes that this takes from `f->rest`. */
bool flac_next(flac_file *f, buffer *scratch, buffer *mono);
