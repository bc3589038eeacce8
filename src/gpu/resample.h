/* One step from decoded pixels to a model's input: crop, antialiased resize, flip, normalisation.
 * The kernel and the host's loop share this. It includes nothing, as NVRTC has no C library.
 *
 * The filter is Pillow's bilinear one: a triangle that is as wide as the step between two output
 * pixels, if that is wider than a source pixel. Or it is Pillow's bicubic one, which is twice as
 * wide. */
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

    int length;  /* of the resized source; an output pixel outside it is padding */
    float shift; /* where the resized source starts, in source pixels */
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
    float fill[3]; /* the padding's levels, from 0 to 255 */
    int is_cubic;
} resample_format;

#define RESAMPLE_BLOCK_THREADS 256

/* The source pixels, from `first` to before `end`, that one output pixel weighs. */
typedef struct resample_taps {
    int first;
    int end;
    float centre;
    float slope;
    int is_cubic;
} resample_taps;

RESAMPLE_SHARED int resample_is_padding(const resample_axis *axis, int output)
{
    return axis->origin + output < 0 || axis->origin + output >= axis->length;
}

RESAMPLE_SHARED resample_taps resample_find_taps(const resample_axis *axis, int output,
                                                 int is_cubic)
{
    float unit = axis->step > 1 ? axis->step : 1;
    float reach = is_cubic ? 2 * unit : unit;
    float centre = ((float)(axis->origin + output) + 0.5F) * axis->step + axis->shift;
    resample_taps taps = {(int)(centre - reach + 0.5F), (int)(centre + reach + 0.5F), centre - 0.5F,
                          1 / unit, is_cubic};
    taps.first = taps.first < 0 ? 0 : taps.first;
    taps.end = taps.end > axis->size ? axis->size : taps.end;
    return taps;
}

RESAMPLE_SHARED float resample_weight(const resample_taps *taps, int at)
{
    float distance = ((float)at - taps->centre) * taps->slope;
    float d = distance < 0 ? -distance : distance;
    if (at < taps->first || at >= taps->end || d >= (taps->is_cubic ? 2.0F : 1.0F)) {
        return 0;
    }
    if (!taps->is_cubic) {
        return 1 - d;
    }
    return d < 1 ? (1.5F * d - 2.5F) * d * d + 1 : ((2.5F - 0.5F * d) * d - 4) * d + 2;
}
