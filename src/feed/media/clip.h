/* A clip of a video: some of its frames in a row, as upright RGB images. */
#pragma once

#include "base/buffer.h"
#include "feed/media/packets.h"

typedef struct clip_frame {
    uint32_t number; /* in the clip */
    double seconds;  /* at which the video shows it */
    uint32_t width;
    uint32_t height;
    const uint8_t *pixels;
    uint64_t pitch;
} clip_frame;

typedef struct undecoded_clip {
    const track *track;
    const clip_packets *packets;
    unsigned quarter_turns; /* clockwise, to stand upright */
    double seconds_per_unit;
} undecoded_clip;

typedef struct clip_request {
    uint32_t frames;
    uint32_t stride; /* 1 takes every frame, 2 every second one, and so on */
    double place;    /* from 0 for the earliest clip to 1 for the latest */

    /* Gets the frames in order. It may start over at frame 0, if the video ends too soon. */
    tw_status (*take)(void *context, const clip_frame *frame, tw_error *error);
    void *context;

    /* Unless it is NULL, it is offered the clip first, if that suits a hardware decoder and its
     * packets take at most `packets_max_bytes`. TW_UNSUPPORTED leaves the clip to `take`. */
    tw_status (*take_packets)(void *context, const undecoded_clip *clip, tw_error *error);
    uint64_t packets_max_bytes;
} clip_request;

/* What one thread keeps between files. Starts as zeros. */
typedef struct clip_reader {
    buffer rgb;
    buffer upright;
    clip_packets packets;
} clip_reader;

tw_status clip_read(clip_reader *r, const ffmpeg *av, const media_input *input,
                    const clip_request *request, tw_error *error);

/* The colours that FFmpeg would give a frame. TW_UNSUPPORTED if they cannot be told. */
tw_status clip_find_colours(const undecoded_clip *clip, const nvdec_frame *frame,
                            yuv_colours *colours, tw_error *error);

void clip_reader_free(clip_reader *r);
