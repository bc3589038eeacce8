/* What the parts of the image decoder share.
 *
 *   workspace  all that belongs to one batch while it is decoded. A few batches are, at a time
 *   method     the hardware decoder, the CUDA cores or the CPU. Each has a queue in each workspace
 *   worker     the buffers with which a method decodes. All batches share them
 *   run        the images that a worker takes from a queue at once
 *   task       a thread of a batch, which borrows a worker and takes runs until its queue is empty
 *
 * Image i becomes sample i, whichever task decodes it, and the gaps are closed at the end. */
#pragma once

#include "base/threads.h"
#include "feed/decoders/image_memory.h"
#include "feed/decoders/shares.h"
#include "feed/media/image_file.h"
#include "gpu/jpeg.h"

#include <sys/queue.h>

/* Enough that each method has work while the slowest finishes a batch. */
#define WORKSPACES 4

/* For the pixels of one run, unless a single image needs more. */
#define SCRATCH_BYTES (256 * MIB)

/* The most that one launch of the resampling kernel makes. */
#define LAUNCH_VIEWS 4096

#define IMAGE_ALIGN 256

typedef struct image {
    decode_method method;
    bool is_done;
    image_region region; /* that is decoded */
    uint64_t pixels;     /* their address */
    uint64_t pitch;
} image;

/* What a worker needs for some images. */
typedef struct room {
    uint64_t staged_bytes;  /* in pinned memory, and again on the GPU */
    uint64_t scratch_bytes; /* on the GPU alone */
} room;

typedef struct worker {
    bool taken;

    /* On the CPU. */
    buffer pixels;
    buffer weights;

    /* With a GPU. Its memory holds a copy of `staged`, then the scratch area, then the jobs of the
     * resampling kernel. */
    void *stream;
    shared_memory staged;
    device_memory memory;
    buffer jobs;
    buffer interval_ends;

    /* Images whose pixels the CPU has put in `staged`, a uint32_t each. */
    buffer waiting;
    uint64_t waiting_bytes;
} worker;

typedef struct image_queue {
    buffer images;    /* their numbers, a uint32_t each */
    size_t taken;     /* of those */
    unsigned workers; /* of the method, that it may use */
    unsigned tasks;
} image_queue;

typedef struct image_decoder image_decoder;

typedef struct workspace {
    image_decoder *shared;
    void *stream;
    worker_pool threads;

    /* For the batch that it is decoding. */
    pthread_t thread;
    decode_job *job;
    parallel_fn *work;
    image_facts *facts;
    image *images;

    /* Under the decoder's mutex. */
    bool taken;
    uint64_t batch; /* its number */
    bool is_running;
    image_queue queues[DECODE_METHODS];
} workspace;

struct image_decoder {
    const decoder *decoder;
    views views;
    shares shares;
    jpeg_decoder nvjpeg;
    baseline_kernels kernels;
    image_memory memory;
    unsigned cores;
    _Atomic uint64_t decoded[DECODE_METHODS];
    _Atomic int64_t helpers_cpu_ns;

    /* Under `mutex`, with each worker's `taken`. */
    pthread_mutex_t mutex;
    pthread_cond_t freed;                 /* a workspace */
    pthread_cond_t moved[DECODE_METHODS]; /* a worker was given back */
    LIST_HEAD(, waiting_batch) waiting;   /* for a workspace */
    workspace workspaces[WORKSPACES];
    worker workers[DECODE_METHODS][THREADS_MAX];
};

typedef struct image_run {
    const uint32_t *images;
    size_t count;
    room room;
} image_run;

typedef struct method_ops {
    const char *name; /* in TENSORWELL_JPEG_DECODER */

    /* Zeros, and no `measure`, if a run is one image. */
    room run_max;
    room (*measure)(const workspace *w, uint32_t i);

    /* Sets `is_done` or notes damage. The CPU gets the images that have neither. */
    tw_status (*decode)(workspace *w, worker *own, image_run run, tw_error *error);

    /* After a task's last run. It may be NULL. */
    tw_status (*finish)(workspace *w, worker *own, tw_error *error);
} method_ops;

extern const method_ops hardware_method, cuda_method, cpu_method;
extern const method_ops *const image_methods[DECODE_METHODS];

/* Calls `work` with the workspace for each item, on the batch's thread and some of its helpers. */
tw_status images_in_parallel(workspace *w, size_t count, unsigned threads, parallel_fn *work,
                             tw_error *error);

/* Decodes each image that is neither damaged nor done, by its method, and waits for that. */
tw_status images_run_tasks(workspace *w, tw_error *error);

/* How image `i` becomes one of its sample's views. */
static inline resample_job images_plan(const workspace *w, uint32_t i, unsigned set, uint32_t view)
{
    const views *v = &w->shared->views;
    const image *im = &w->images[i];
    crop c = views_crop(v, set, view, decode_key(w->job, i), &w->facts[i]);
    resample_job job = crop_job(&c, &im->region, im->pixels, im->pitch);
    job.target = (uintptr_t)views_output(v, w->job, set, i) + view * v->sets[set].view_bytes;
    return job;
}

static inline image_region images_need(const workspace *w, uint32_t i)
{
    return views_need(&w->shared->views, decode_key(w->job, i), &w->facts[i]);
}

/* ---- Workers on a GPU ---- */

/* The worker's stream must be idle. It keeps nothing that its memory held. */
tw_status worker_reserve(const workspace *w, worker *own, room needed, tw_error *error);

static inline uint64_t worker_scratch(const worker *own)
{
    return own->memory.address + own->staged.size;
}

/* Makes the views of images whose pixels are on the GPU, or queued for it, and waits for that. */
tw_status worker_resample(const workspace *w, worker *own, image_run run, tw_error *error);

/* Waits for the stream, and frees memory that a rare huge image has made huge. */
tw_status worker_rest(const gpu *g, worker *own, uint64_t kept_bytes, tw_error *error);

void worker_close(const gpu *g, worker *own);
