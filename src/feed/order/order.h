/* Which sample a rank gets at each position of an epoch.
 *
 * It follows from the options, the epoch, and the dataset's count and total size: never from the
 * path, the threads, the page cache or where the samples lie.
 *
 * An epoch is one sequence of samples, whose places are dealt to the ranks. Exact shuffle deals
 * them in turn. Block shuffle has two levels. Blocks, runs of neighbours in key order, are
 * permuted, and each rank takes one stretch of that sequence. The stretch is cut into windows,
 * which are read whole into the device's memory, and shuffled there. order_samples gives the first
 * level.
 *
 * An epoch that goes on with other ranks or batches deals anew: the places that the deal before
 * has not delivered, less its padding, are the new deal's sequence. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "feed/order/permutation.h"

typedef struct deal {
    /* What a saved state holds. */
    uint32_t world_size;
    uint32_t batch_size;
    bool drop_last;
    uint64_t window_batches; /* 0 without block shuffle */
    uint64_t batches_done;

    uint64_t places;
    uint64_t rank_stride; /* the places that fall to each rank, padding included */
    uint64_t samples;     /* of those, the ones delivered */
    uint64_t batches;
    size_t holes_end; /* of a past deal's, in the order's `holes` */
} deal;

typedef struct order {
    /* The same for every epoch. */
    tw_loader_options options;
    uint64_t dataset_samples;
    uint64_t usual_block_samples;
    uint64_t window_batches_max;
    uint64_t epoch_batches; /* of a whole epoch */

    /* For one epoch. */
    uint64_t epoch;
    uint64_t seed;
    uint64_t block_samples;
    uint64_t rotation; /* moves the blocks' edges */
    permutation permutation;
    deal now;
    buffer past;  /* the deals before it */
    buffer holes; /* where padding lies among what each left, in order: a uint64_t each */
} order;

/* A window holds about `window_bytes` and a block `block_bytes`, going by the mean size of a
 * sample; a window has one batch at least. */
void order_init(order *o, const tw_loader_options *options, uint64_t samples, uint64_t mean_bytes,
                uint64_t window_bytes, uint64_t block_bytes);
void order_free(order *o);

/* Starts the epoch over. */
void order_set_ranks(order *o, uint32_t rank, uint32_t world_size);

void order_set_epoch(order *o, uint64_t epoch);

/* Goes on with an epoch after some deals: with the last one itself, if it is the one that our
 * options give. TW_INVALID if no run can have made them. */
tw_status order_resume(order *o, uint64_t epoch, uint64_t block_samples, const deal *deals,
                       size_t count, tw_error *error);

/* Gives the samples at `count` positions in a row. */
void order_samples(const order *o, uint64_t position, size_t count, uint32_t *samples);

/* The position at which a batch starts; past the last batch, the end of the epoch. */
static inline uint64_t order_batch_start(const order *o, uint64_t batch)
{
    return MIN(batch * o->now.batch_size, o->now.samples);
}

/* The second level of block shuffle. */
void order_shuffle_window(const order *o, uint64_t window, permutation *p);
