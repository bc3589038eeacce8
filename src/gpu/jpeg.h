/* The GPU's decoders of JPEGs, and the launch of the kernel that resamples images. The hardware
 * decoder is reached through nvJPEG, which is loaded at run time. The calling thread must have
 * entered the GPU. */
#pragma once

#include "base/buffer.h"
#include "gpu/baseline.h"
#include "gpu/gpu.h"
#include "gpu/resample.h"

/* The hardware decoder fails a whole batch for a side longer than this. */
#define JPEG_SIDE_MAX 16384

/* Threads take turns at it. Zeros may be closed too. */
typedef struct jpeg_decoder {
    void *library_handle; /* NULL if it is not open */
    void *state;
    buffer arguments;
} jpeg_decoder;

typedef struct jpeg_job {
    slice data; /* in host memory */
    uint64_t target;
    uint64_t pitch;
} jpeg_job;

/* `*decoders` is how many images the hardware decodes at once. If it is 0, `d` stays closed. */
tw_status jpeg_open(jpeg_decoder *d, unsigned *decoders, tw_error *error);
void jpeg_close(jpeg_decoder *d);

/* Decodes baseline JPEGs to RGB, and waits for that. It may reorder the jobs. One bad image fails
 * all. */
tw_status jpeg_decode(jpeg_decoder *d, jpeg_job *jobs, size_t count, void *stream, tw_error *error);

/* The kernels of baseline.cu. */
typedef struct baseline_kernels {
    void *synchronise;
    void *transform;
    void *colour;
    unsigned multiprocessors;
} baseline_kernels;

tw_status baseline_open(baseline_kernels *k, const gpu *g, tw_error *error);

/* Queues the decoding of up to 65,535 jobs, of which the GPU has a copy at `address`. */
tw_status baseline_launch(const baseline_kernels *k, const baseline_job *jobs, uint64_t address,
                          unsigned count, void *stream, tw_error *error);

/* `jobs` is in the GPU's memory, and holds at most 65,535. */
tw_status resample_launch(const gpu *g, uint64_t jobs, unsigned count,
                          const resample_format *format, void *stream, tw_error *error);
