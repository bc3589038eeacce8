/* What the parts of the image decoder share: images.c, images_cpu.c and images_gpu.c. */
#pragma once

#include "base/threads.h"
#include "feed/decoders/views.h"
#include "feed/media/image_file.h"
#include "gpu/jpeg.h"

/* Enough that one batch is always ready for the hardware decoder, which takes one at a time. */
#define WORKSPACES 3

/* What one launch of the kernel takes, unless a single image is larger. */
#define SCRATCH_BYTES (256 * MIB)

/* As TENSORWELL_JPEG_DECODER names them. */
typedef enum decode_method {
    BY_HARDWARE,
    BY_CUDA,
    BY_CPU,
    DECODE_METHODS,
} decode_method;

typedef struct image {
    image_region region; /* that is decoded */
    uint64_t place;      /* of its pixels in the scratch area */
} image;

typedef struct image_decoder image_decoder;

/* All that decoding one batch needs. */
typedef struct workspace {
    image_decoder *shared;
    bool taken;
    void *stream;
    jpeg_decoder nvjpeg;
    device_memory scratch;
    buffer pixels[THREADS_MAX];
    buffer weights[THREADS_MAX];

    /* For the batch that it is decoding. */
    pthread_t thread;
    decode_job *job;
    image_facts *facts;
    image *images;
    buffer on_cpu; /* numbers of images, a uint32_t each */
    buffer gpu_jobs;
} workspace;

struct image_decoder {
    const decoder *decoder;
    views views;
    uint64_t kept_bytes;      /* the size of the buffer that each CPU worker keeps */
    uint64_t large_bytes_max; /* for all larger images at once, unless there is only one */
    _Atomic uint64_t decoded[DECODE_METHODS];
    _Atomic int64_t helpers_cpu_ns;

    /* Under `mutex`, with each workspace's `taken`. */
    pthread_mutex_t mutex;
    pthread_cond_t freed;
    pthread_cond_t room;
    uint64_t large_bytes;
    workspace workspaces[WORKSPACES];
};

static inline uint64_t image_pitch(const workspace *w, uint32_t i)
{
    const image_region *region = &w->images[i].region;
    return align_up(3 * region_pixels(region, region->x), w->facts[i].suits_gpu ? 16 : 1);
}

/* How image `i`, whose pixels are at `pixels`, becomes a view of the batch's sample `position`. */
resample_job images_plan(const workspace *w, uint32_t i, unsigned set, uint32_t view,
                         uint64_t pixels, uint64_t position);

/* Decodes the undamaged images from `first` to before `end` that suit nvJPEG, or those that do not.
 * With a GPU the pixels go to the scratch area. Without, image i becomes sample i. */
tw_status images_decode_on_cpu(workspace *w, uint32_t first, uint32_t end, bool suiting,
                               tw_error *error);

/* Queues the work for the whole batch on the workspace's stream. */
tw_status images_decode_on_gpu(workspace *w, tw_error *error);
