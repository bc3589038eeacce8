/* From the packets of an MP4 or Matroska file to the bytes that a hardware decoder takes. */
#pragma once

#include "base/buffer.h"
#include "gpu/nvdec.h"

/* Numbers of H.273. */
#define MATRIX_UNSPECIFIED 2

typedef struct bitstream {
    video_codec codec;
    slice header; /* the track's avcC or hvcC record */

    /* Its first packet sets these. */
    unsigned length_bytes;    /* in front of each NAL unit */
    unsigned temporal_layers; /* of HEVC; 0 if that is not stated */
    int matrix;               /* of VP9 */
    bool is_full_range;
} bitstream;

/* Appends one frame. The first must be a keyframe, and gets the header's parameter sets. False if
 * the bytes are damaged, or are of a kind that is left to a software decoder. */
bool bitstream_add(bitstream *b, slice packet, bool is_first, buffer *to, bool *is_disposable);
