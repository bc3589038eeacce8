/* The work of a loader's threads: turning positions of the order into ranges for the engine. */
#pragma once

#include "feed/batch.h"
#include "feed/labels.h"
#include "feed/order.h"
#include "transfer/route.h"

/* What the threads share. It changes only between epochs. */
typedef struct feed {
    engine engine;
    dataset *dataset;
    route route;
    labels labels;
    order order;
    batch_pool *pool;
} feed;

/* A stretch of a block-shuffled epoch, held in the device's memory. */
typedef struct window {
    device_memory memory;
    uint64_t first_position;
    permutation shuffle;
    buffer samples; /* in the order of reading, a uint32_t each */
    buffer places;  /* where each sample lies in `memory`, a uint64_t */
    buffer loads;   /* the sample at which each load starts, and the end: a uint32_t each */
} window;

/* One thread's own. Start it with the first two fields. */
typedef struct filler {
    feed *feed;
    unsigned lane;
    buffer ranges;
    buffer places;         /* of one batch's samples in their window */
    shared_memory headers; /* of the batches in hand, on their way to the device */
} filler;

/* Lays a window out, and cuts it into loads that threads can share. */
tw_status fill_plan_window(filler *f, window *w, uint64_t number, tw_error *error);

static inline size_t window_loads(const window *w)
{
    return BUFFER_COUNT(w->loads, uint32_t) - 1;
}

tw_status fill_window(filler *f, const window *w, size_t load, tw_error *error);

/* Fills consecutive batches with one transfer: out of `w`, or if that is NULL, the dataset. */
tw_status fill_batches(filler *f, const window *w, uint64_t first, tw_batch **batches, size_t count,
                       tw_error *error);

void window_free(const gpu *g, window *w);
void filler_close(filler *f);
