/* The work of a loader's threads: turning positions of the order into ranges for the engine. */
#pragma once

#include "feed/decoders/images.h"
#include "feed/order/order.h"
#include "transfer/route.h"

/* What the threads share. It changes only between epochs. */
typedef struct feed {
    engine engine;  /* with images, on the host: decoders read their input there */
    const gpu *gpu; /* the batches' */
    samples samples;
    route route;
    order order;
    uint64_t load_samples; /* the most in one load of a window */
    uint64_t load_bytes;
    uint64_t window_bytes_max;
    uint64_t batch_bytes_max;
    batch_pool *pool;
    images *images;        /* or NULL */
    batch_pool *undecoded; /* with images */
} feed;

/* A stretch of a block-shuffled epoch, held in the memory of the engine's device. The order
 * goes by the mean size of a sample, so a stretch may be too large for that. Its largest samples
 * are then left out, and their batches read them from the dataset. */
typedef struct window {
    device_memory memory;
    uint64_t first_position;
    permutation shuffle;
    bool has_gaps;  /* some samples are left out */
    buffer samples; /* in the order of reading, a uint32_t each */
    buffer places;  /* where each lies in `memory`, column after column: a uint64_t each */
    buffer loads;   /* the sample at which each load starts, and the end: a uint32_t each */
} window;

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
    buffer chosen;         /* one batch's samples, by their number in its window */
    shared_memory headers; /* of the batches in hand, on their way to the device */
    shared_memory column;  /* one that has come back from the device, to be read */
} filler;

/* Lays a window out, and cuts it into loads that threads can share. */
tw_status fill_plan_window(filler *f, window *w, uint64_t number, tw_error *error);

static inline size_t window_loads(const window *w)
{
    return BUFFER_COUNT(w->loads, uint32_t) - 1;
}

tw_status fill_window(filler *f, const window *w, size_t load, tw_error *error);

/* Takes consecutive batches from the pool, and fills them with one transfer: out of `w`, or if that
 * is NULL, the dataset. With images, one batch at a time. It lowers `*count` to the number that
 * were admitted, which is one at least. */
tw_status fill_batches(filler *f, const window *w, uint64_t first, tw_batch **batches,
                       size_t *count, tw_error *error);

void window_free(const gpu *g, window *w);
void filler_close(filler *f);
