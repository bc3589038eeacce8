/* A clip's way from its packets through NVDEC into a batch. */
#pragma once

#include "feed/decoders/crop.h"
#include "feed/decoders/decoder.h"
#include "feed/media/clip.h"

/* What one thread keeps between clips. Starts as zeros. */
typedef struct gpu_worker {
    void *stream;
    device_memory scratch;
    buffer jobs;
} gpu_worker;

typedef struct gpu_clip {
    const decoder *decoder;
    nvdec *nvdec;
    gpu_worker *worker;
    const tw_images_options *images;
    const resample_format *format;
    uint32_t frames;
    uint64_t key;    /* decides the crop */
    uint64_t result; /* in the GPU's memory */
    double *times;
} gpu_clip;

/* As nvdec_decode. The worker's stream must be open. */
tw_status video_decode_on_gpu(const gpu_clip *clip, const undecoded_clip *from, tw_error *error);

void gpu_worker_free(gpu_worker *w, const gpu *g);
