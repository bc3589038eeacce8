/* The work of a loader's threads: turning positions of the order into batches.
 *
 * For each batch, the order names the samples and the format measures them. That gives the batch's
 * header, and the memory to take. The format then gives the samples' byte ranges, the engine reads
 * the ranges of several batches at once, and the decoder gets each batch in turn. With block
 * shuffle the format's ranges go to a shuffle buffer first, and batches are copied out of that. */
#pragma once

#include "feed/decoders/decoder.h"
#include "feed/order/order.h"
#include "transfer/route.h"

#define JOB_BATCHES_MAX 64

/* What the threads share. It changes only between epochs. */
typedef struct feed {
    engine engine;  /* on the host, if the decoder reads host memory */
    const gpu *gpu; /* the delivered batches' */
    samples samples;
    decoder decoder;
    route route;
    order order;
    uint64_t load_samples; /* the most in one load of a shuffle buffer */
    uint64_t load_bytes;
    uint64_t buffer_bytes_max;
    uint64_t batch_bytes_max;
    batch_pool *pool;
    batch_pool *undecoded; /* for the input of a decoder that makes new batches */
} feed;

/* A stretch of a block-shuffled epoch, held in the memory of the engine's device. The order
 * goes by the mean size of a sample, so a stretch may be too large for that. Its largest samples
 * are then left out, and their batches read them from the dataset. */
typedef struct shuffle_buffer {
    device_memory memory;
    uint64_t first_position;
    uint64_t padding_start; /* in `samples`; it may lie past their end */
    permutation shuffle;
    bool has_gaps;  /* some samples are left out */
    buffer samples; /* in the order of reading, a uint32_t each */
    buffer places;  /* where each lies in `memory`, column after column: a uint64_t each */
    buffer loads;   /* the sample at which each load starts, and the end: a uint32_t each */
} shuffle_buffer;

/* Whether the batch `number` may take so much memory now. With `wait` it says no only once the
 * epoch is over. */
typedef bool admit_fn(void *context, uint64_t number, uint64_t bytes, bool wait);

/* One thread's own. Start it with the first four fields. */
typedef struct filler {
    feed *feed;
    unsigned lane;
    admit_fn *admit;
    void *admit_context;
    buffer ranges;
    buffer chosen;         /* the lists of a job's batch plans */
    shared_memory headers; /* of the current batches, on their way to the device */
    shared_memory column;  /* one that has come back from the device, to be read */
} filler;

/* Lays a shuffle buffer out, and cuts it into loads that threads can share. */
tw_status shuffle_buffer_plan(filler *f, shuffle_buffer *b, uint64_t number, tw_error *error);

static inline size_t shuffle_buffer_loads(const shuffle_buffer *b)
{
    return BUFFER_COUNT(b->loads, uint32_t) - 1;
}

tw_status shuffle_buffer_load(filler *f, const shuffle_buffer *b, size_t load, tw_error *error);

/* Takes consecutive batches from the pool, and fills them with one transfer: out of `b`, or if that
 * is NULL, the dataset. It lowers `*count` to the number that were admitted, which is one at least.
 */
tw_status fill_batches(filler *f, const shuffle_buffer *b, uint64_t first, tw_batch **batches,
                       size_t *count, tw_error *error);

void shuffle_buffer_free(const gpu *g, shuffle_buffer *b);
void filler_close(filler *f);
