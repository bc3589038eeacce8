/* nvJPEG, loaded at run time, and the launch of the kernel that resamples what it decodes. The
 * calling thread must have entered the GPU. */
#pragma once

#include "base/buffer.h"
#include "gpu/gpu.h"
#include "gpu/resample.h"

/* The hardware decoder fails a whole batch for a side longer than this. */
#define JPEG_SIDE_MAX 16384

/* For one thread at a time. Zeros may be closed too. */
typedef struct jpeg_decoder {
    void *library_handle; /* NULL if it is not open */
    void *state;
    bool on_hardware; /* else on the multiprocessors, which interpolate chroma as libjpeg does */
    buffer arguments;
} jpeg_decoder;

typedef struct jpeg_job {
    slice data; /* in host memory */
    uint64_t target;
    uint64_t pitch;
} jpeg_job;

/* Takes the hardware decoder if that is allowed, and the GPU has one. */
tw_status jpeg_open(jpeg_decoder *d, bool allow_hardware, tw_error *error);
void jpeg_close(jpeg_decoder *d);

/* Decodes baseline JPEGs to RGB, and waits for that. It may reorder the jobs. One bad image fails
 * all. */
tw_status jpeg_decode(jpeg_decoder *d, jpeg_job *jobs, size_t count, void *stream, tw_error *error);

/* `jobs` is in the GPU's memory, and holds at most 65,535. */
tw_status resample_launch(const gpu *g, uint64_t jobs, unsigned count,
                          const resample_format *format, void *stream, tw_error *error);
