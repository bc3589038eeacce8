/* Which sample a rank gets at each position of an epoch.
 *
 * It follows from the options, the epoch, and the dataset's count and total size: never from the
 * path, the threads, the page cache or where the samples lie.
 *
 * Block shuffle has two levels. Blocks, runs of neighbours in key order, are permuted, and each
 * rank takes one stretch of that sequence. The stretch is cut into windows, which are read whole
 * into the device's memory, and shuffled there. order_samples gives the first level. */
#pragma once

#include "feed/permutation.h"

#include <tensorwell/tensorwell.h>

typedef struct order {
    /* The same for every epoch. */
    tw_loader_options options;
    uint64_t dataset_samples;
    uint64_t rank_stride; /* the samples that fall to each rank, padding included */
    uint64_t samples;     /* of those, the ones delivered */
    uint64_t batches;
    uint64_t block_samples;
    uint64_t window_batches; /* 0 without block shuffle */

    /* For one epoch. */
    uint64_t seed;
    uint64_t rotation; /* moves the blocks' edges */
    permutation permutation;
} order;

/* A window holds about `window_bytes`, going by the mean size of a sample; one batch at least. */
void order_init(order *o, const tw_loader_options *options, uint64_t samples, uint64_t mean_bytes,
                uint64_t window_bytes);

void order_set_epoch(order *o, uint64_t epoch);

/* Gives the samples at `count` positions in a row. */
void order_samples(const order *o, uint64_t position, size_t count, uint32_t *samples);

/* The position at which a batch starts; past the last batch, the end of the epoch. */
static inline uint64_t order_batch_start(const order *o, uint64_t batch)
{
    return MIN(batch * o->options.batch_size, o->samples);
}

/* The second level of block shuffle. */
void order_shuffle_window(const order *o, uint64_t window, uint32_t samples, permutation *p);
