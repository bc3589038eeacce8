/* NVDEC, the GPU's video decoder, through the driver's libnvcuvid. The calling thread must have
 * entered the GPU. */
#pragma once

#include "gpu/gpu.h"
#include "gpu/yuv.h"

#include <stdatomic.h>

typedef enum video_codec {
    CODEC_H264,
    CODEC_HEVC,
    CODEC_VP9,
} video_codec;

#define NOT_IN_CLIP UINT32_MAX

/* One frame's bytes. For H.264 and HEVC they have start codes. */
typedef struct coded_frame {
    size_t size;
    int64_t time;       /* at which it is shown */
    uint32_t number;    /* in the clip, or NOT_IN_CLIP */
    bool is_disposable; /* no other frame depends on it */
} coded_frame;

/* Frames in the order of decoding, from a keyframe on. */
typedef struct coded_clip {
    video_codec codec;
    int width;
    int height;
    const char *bytes; /* of all the frames, back to back */
    const coded_frame *frames;
    size_t count;
} coded_clip;

typedef struct nvdec_frame {
    const coded_frame *coded;
    yuv_frame pixels;

    /* As the sequence header of H.264 or HEVC has them. The matrix is a number of H.273. */
    int matrix;
    bool is_full_range;
} nvdec_frame;

typedef struct nvdec_request {
    const coded_clip *clip;
    void *stream;
    const atomic_bool *cancelled;

    /* Gets the clip's frames in order. Only work that it queues on `stream` may read the pixels. */
    tw_status (*take)(void *context, const nvdec_frame *frame, tw_error *error);
    void *context;
} nvdec_request;

/* The decoders of one GPU, which are kept between clips. Many threads may use it at once. */
typedef struct nvdec nvdec;

/* The decoders' frames take at most `bytes_max` of the GPU's memory. */
tw_status nvdec_open(const gpu *g, uint64_t bytes_max, nvdec **opened, tw_error *error);

/* Accepts NULL. */
void nvdec_close(nvdec *n);

/* How many clips must be decoded at once to keep all its engines busy. */
unsigned nvdec_concurrency(const nvdec *n);

/* The frames that have been decoded, which includes those that a clip only depends on. */
uint64_t nvdec_decoded_frames(const nvdec *n);

/* It waits for the stream, even after a failure. TW_UNSUPPORTED if the card cannot decode such a
 * clip, or if the clip is irregular or damaged, which a software decoder judges better. */
tw_status nvdec_decode(nvdec *n, const nvdec_request *request, tw_error *error);

/* Queues the kernel that converts a frame. */
tw_status nvdec_convert(const nvdec *n, const yuv_job *job, void *stream, tw_error *error);
