/* Which sample a rank gets at each position of an epoch.
 *
 * It follows from the options, the epoch, and the dataset's count and total size: never from the
 * path, the threads, the page cache or where the samples lie.
 *
 * An epoch is one sequence of samples. A *place* is an index into that sequence, and a *position*
 * is an index into what one rank gets. A *partition* divides the places among the ranks. Exact
 * shuffle gives them out in turn. Block shuffle has two levels. *Blocks*, which are runs of
 * neighbours in key order, are permuted, and each rank takes one stretch of that sequence. The
 * stretch is cut into *shuffle buffers*, which are read whole into the device's memory and shuffled
 * there. order_samples gives the first level.
 *
 * Both levels are stratified (permutation.h). A shuffle buffer gets one block from each part of the
 * dataset, and a batch gets its samples evenly from all parts of the shuffle buffer. A few hundred
 * blocks then mix a batch as thousands of random ones would. The *first order* is that of
 * Tensorwell 0.1.0, with plain permutations and fewer blocks. A run that began in it stays in it.
 *
 * Row groups have shuffle buffers too, even in key order, but their first level is in stretch.h.
 *
 * An epoch that goes on with other ranks or another batch size gets a new partition. Its sequence
 * is the places that the partition before it has not delivered, without that one's padding. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "feed/order/permutation.h"

#define STRANDS_MAX 16
#define STRATA_MAX 65536

/* How an epoch is cut. A saved state holds both. */
typedef struct blocking {
    uint64_t samples; /* in a block; for row groups, the count of strands */
    uint32_t strata;  /* of the first level; 0 in the first order, and without blocks */
} blocking;

/* What block shuffle aims at. Bytes count by the mean size of a sample. */
typedef struct block_wishes {
    uint64_t mean_bytes;
    uint64_t buffer_bytes; /* a shuffle buffer has one batch at least */
    uint64_t block_bytes;  /* the most, and what the first order has */
    uint32_t buffer_blocks;
} block_wishes;

typedef struct partition {
    /* What a saved state holds. */
    uint32_t world_size;
    uint32_t batch_size;
    bool drop_last;
    uint64_t buffer_batches; /* 0 without block shuffle */
    uint64_t batches_done;
    uint32_t samples_after; /* of the next batch, which only a mix takes apart */

    uint64_t places;
    uint64_t rank_stride; /* the places that fall to each rank, padding included */
    uint64_t samples;     /* of those, the ones delivered */
    uint64_t batches;
    size_t holes_end; /* of a past partition's, in the order's `holes` */
} partition;

typedef struct order {
    /* The same for every epoch. */
    tw_loader_options options;
    uint64_t dataset_samples;
    bool by_groups; /* then `block_samples` is the count of strands */
    bool in_first_order;
    uint64_t block_samples_max;
    uint32_t buffer_blocks;
    uint64_t buffer_batches_max;
    uint64_t epoch_batches; /* of a whole epoch */

    /* For one epoch. */
    uint64_t epoch;
    uint64_t seed;
    uint64_t block_samples;
    uint32_t strata;
    uint64_t rotation; /* moves the blocks' edges */
    permutation permutation;
    partition now;
    buffer past;  /* the partitions before it */
    buffer holes; /* where padding lies among what each left, in order: a uint64_t each */
} order;

void order_init(order *o, const tw_loader_options *options, uint64_t samples, block_wishes wishes);

/* The same for row groups. A shuffle buffer holds about `buffer_samples`. */
void order_init_groups(order *o, const tw_loader_options *options, uint64_t samples,
                       uint64_t buffer_samples, unsigned strands);
void order_free(order *o);

/* Starts the epoch over. */
void order_set_ranks(order *o, uint32_t rank, uint32_t world_size);

void order_set_epoch(order *o, uint64_t epoch);

/* Goes on with an epoch after some partitions: with the last one itself, if it is the one that our
 * options give. TW_INVALID if no run can have made them. Without strata, this epoch and all later
 * ones are in the first order. */
tw_status order_resume(order *o, uint64_t epoch, blocking saved, const partition *partitions,
                       size_t count, tw_error *error);

/* Gives the samples at `count` positions in a row. */
void order_samples(const order *o, uint64_t position, size_t count, uint64_t *samples);

/* The position from which this rank's samples are padding: repeats that even out the ranks. With
 * block shuffle it counts positions as order_samples does, before the second level. */
uint64_t order_padding_start(const order *o);

/* The position at which a batch starts; past the last batch, the end of the epoch. */
static inline uint64_t order_batch_start(const order *o, uint64_t batch)
{
    return MIN(batch * o->now.batch_size, o->now.samples);
}

/* The batch at which a shuffle buffer starts; past the last, the end of the epoch. */
uint64_t order_buffer_start(const order *o, uint64_t buffer_number);
uint64_t order_buffer_of(const order *o, uint64_t batch);

/* The samples that each rank has delivered. */
static inline uint64_t partition_done(const partition *d)
{
    return MIN(d->batches_done * d->batch_size + d->samples_after, d->samples);
}

/* Of the shuffle buffer in which a past partition stopped. Returns the position of its start. */
uint64_t order_permute_past_buffer(const order *o, size_t depth, uint64_t rank, permutation *p);

/* The second level of block shuffle. */
void order_permute_buffer(const order *o, uint64_t buffer_number, permutation *p);
