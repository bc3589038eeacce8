/* One step from decoded pixels to a model's input: crop, antialiased resize, flip, normalisation.
 * The kernel and the host's loop share this. It includes nothing, as NVRTC has no C library.
 *
 * The filter is Pillow's bilinear one: a triangle that is as wide as the step between two output
 * pixels, if that is wider than a source pixel. */
#pragma once

#ifdef __CUDACC__
#define RESAMPLE_SHARED static __device__
#else
#define RESAMPLE_SHARED static inline
#endif

typedef struct resample_axis {
    int size;   /* of the source; the filter weighs nothing outside it */
    int origin; /* where the output starts in the resized source */
    float step; /* source pixels for each output pixel */

    /* The hardware decoder repeats halved chroma, where libjpeg interpolates it. A [1 2 1] blur of
     * the one gives the other. */
    int blur_chroma;
    int before; /* the image's pixels on either side of the source, which only the blur reads */
    int after;
} resample_axis;

typedef struct resample_job {
    unsigned long long source; /* RGB, a byte each */
    unsigned long long target;
    unsigned long long pitch;
    resample_axis x;
    resample_axis y;
    int flip;
} resample_job;

typedef enum resample_type {
    RESAMPLE_UINT8,
    RESAMPLE_FLOAT16,
    RESAMPLE_BFLOAT16,
    RESAMPLE_FLOAT32,
} resample_type;

typedef struct resample_format {
    int width;
    int height;
    resample_type type;
    int channels_last;
    float gain[3];
    float bias[3];
} resample_format;

#define RESAMPLE_BLOCK_THREADS 256

/* The source pixels, from `first` to before `end`, that one output pixel weighs. */
typedef struct resample_taps {
    int first;
    int end;
    float centre;
    float slope;
} resample_taps;

RESAMPLE_SHARED resample_taps resample_find_taps(const resample_axis *axis, int output)
{
    float reach = axis->step > 1 ? axis->step : 1;
    float centre = ((float)(axis->origin + output) + 0.5F) * axis->step;
    resample_taps taps = {(int)(centre - reach + 0.5F), (int)(centre + reach + 0.5F), centre - 0.5F,
                          1 / reach};
    taps.first = taps.first < 0 ? 0 : taps.first;
    taps.end = taps.end > axis->size ? axis->size : taps.end;
    return taps;
}

RESAMPLE_SHARED float resample_weight(const resample_taps *taps, int at)
{
    float distance = ((float)at - taps->centre) * taps->slope;
    float weight = distance < 0 ? 1 + distance : 1 - distance;
    return at >= taps->first && at < taps->end && weight > 0 ? weight : 0;
}
