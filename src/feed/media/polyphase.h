/* Changes a sound's rate, if the two rates have a simple ratio, as all the usual ones do. The
 * filter is the one that FFmpeg's resampler makes from these settings, but it runs faster. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* A longer and lower filter than FFmpeg's default, which lets tones just past the new rate's limit
 * through. Its length counts samples of the lower rate. */
#define FILTER_TAPS 64
#define FILTER_CUTOFF 0.94

/* A *period* is a number of output samples after which the weights repeat. */
typedef struct polyphase_filter {
    int from_rate;
    int to_rate;
    size_t outputs; /* of a period */
    size_t inputs;
    size_t reach; /* the input samples that an output sample weighs on each side */
    size_t rows;
    buffer weights;
} polyphase_filter;

#define FILTERS_KEPT 4

/* What one thread keeps between sounds. Starts as zeros. */
typedef struct polyphase {
    polyphase_filter filters[FILTERS_KEPT];
    unsigned filters_made;

    /* Of the current sound. */
    const polyphase_filter *filter;
    buffer waiting; /* input samples */
    uint64_t taken;
    uint64_t given;
} polyphase;

/* Starts a sound. False if the filter would be too large. */
bool polyphase_start(polyphase *p, int from_rate, int to_rate);

/* Takes more input, or NULL at its end. Writes the next output, but at most `room` samples, and
 * adds their number to `*length`. */
tw_status polyphase_run(polyphase *p, const float *input, size_t count, float *output, size_t room,
                        size_t *length, tw_error *error);

void polyphase_free(polyphase *p);
