/* A clip of a video: some of its frames in a row, as upright RGB images. */
#pragma once

#include "base/buffer.h"
#include "feed/media/track.h"

typedef struct clip_frame {
    uint32_t number; /* in the clip */
    double seconds;  /* at which the video shows it */
    uint32_t width;
    uint32_t height;
    const uint8_t *pixels;
    uint64_t pitch;
} clip_frame;

typedef struct clip_request {
    uint32_t frames;
    uint32_t stride; /* 1 takes every frame, 2 every second one, and so on */
    double place;    /* from 0 for the earliest clip to 1 for the latest */

    /* Gets the frames in order. It may start over at frame 0, if the video ends too soon. */
    tw_status (*take)(void *context, const clip_frame *frame, tw_error *error);
    void *context;
} clip_request;

/* What one thread keeps between files. Starts as zeros. */
typedef struct clip_reader {
    buffer rgb;
    buffer upright;
} clip_reader;

tw_status clip_read(clip_reader *r, const ffmpeg *av, const media_input *input,
                    const clip_request *request, tw_error *error);

void clip_reader_free(clip_reader *r);
