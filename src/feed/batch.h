/* Batches, and the pool that reuses their memory.
 *
 * The last release of a batch records an event on each stream that used it, and the memory is
 * filled again only after those events. So a consumer may queue work on a batch and drop it at
 * once. The pool lives until its loader has closed and its last batch is released. */
#pragma once

#include "transfer/engine.h"

typedef struct batch_pool batch_pool;

struct tw_batch {
    tw_batch_view view;
    batch_pool *pool;
    atomic_uint references;
    device_memory memory;
    buffer samples; /* as `view.index`, but on the host: a uint32_t each */

    /* Under the pool's mutex while the batch is out. */
    buffer uses;      /* a stream and an event each; the events outlast the use */
    size_t use_count; /* how many of them are current */
    tw_batch *next_free;
};

/* It keeps at most `spare` idle batches. NULL if memory runs out. */
batch_pool *pool_open(const gpu *g, keys *k, size_t spare);
void pool_close(batch_pool *pool);

/* False in the child of a fork, where the pool and its loader must be left alone. */
bool pool_is_ours(const batch_pool *pool);

/* Gives a batch that nobody uses, with one reference. Waits for a consumer's streams only until
 * `*cancelled`. The calling thread must have entered the GPU, if there is one. */
tw_status pool_take(batch_pool *pool, const atomic_bool *cancelled, tw_batch **taken,
                    tw_error *error);

/* The size of a batch's offsets, index and labels, which lie in this order before its data. */
static inline uint64_t batch_header_bytes(uint64_t count)
{
    return align_up((3 * count + 1) * sizeof(int64_t), 256);
}

/* Makes room for `count` samples of `bytes` in all, and fills in the view. */
tw_status batch_shape(tw_batch *batch, uint32_t count, uint64_t bytes, bool labelled,
                      tw_error *error);

/* Copies from a batch's arrays to host memory. */
tw_status batch_copy_out(const tw_batch *batch, const void *from, void *to, size_t size,
                         tw_error *error);
