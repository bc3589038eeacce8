/* The work of a loader's threads: turning positions of the order into batches.
 *
 * For each batch, the order names the samples and the format measures them. That gives the batch's
 * header, and the memory to take. The format then gives the samples' byte ranges, the engine reads
 * the ranges of several batches at once, and the decoder gets each batch in turn. With block
 * shuffle the format's ranges go to a shuffle buffer first, and batches are copied out of that. */
#pragma once

#include "feed/decoders/decoding.h"
#include "feed/order/order.h"
#include "feed/scan/classes.h"
#include "transfer/route.h"

#define JOB_BATCHES_MAX 64

/* Looking a random sample up is a cache miss, so it starts this many samples ahead. */
#define PREFETCH_SAMPLES 24

typedef struct fill_ops fill_ops;
typedef struct buffer_ops buffer_ops;

/* What the threads share. It changes only between epochs. */
typedef struct feed {
    engine engine;  /* on the host, if batches are put together there */
    const gpu *gpu; /* the delivered batches' */
    samples samples;
    struct scanned *scanned; /* or NULL, without a source */
    const fill_ops *batches;
    const buffer_ops *buffers;
    bool has_labels;
    class_list classes; /* of the labels, unless they are the dataset's own folders */
    decoding decoding;
    route route;
    order order;
    uint64_t starts;       /* how often prefetching has started */
    uint64_t load_samples; /* the most in one load of a shuffle buffer */
    uint64_t load_bytes;
    uint64_t buffer_bytes_max;
    uint64_t batch_bytes_max;
    batch_pool *pool;
    batch_pool *undecoded; /* for the input of a decoding that makes new batches */
} feed;

/* A part of an epoch that is read whole, and then gathered into batches. */
typedef struct shuffle_buffer {
    uint64_t first_position;
    uint64_t padding_start; /* in `samples`; it may lie past their end */
    permutation shuffle;
    buffer samples; /* in the order of reading, a uint64_t each */
    buffer index;   /* the same, if the samples have been resolved */
    buffer places;  /* where each is; its kind says how */
    buffer loads;
    size_t load_count;

    /* Of bytes. */
    device_memory memory;
    bool has_gaps; /* some samples are left out */

    /* Of rows. */
    buffer by_row; /* the positions, sorted by row if need be: a uint32_t each */
    _Atomic uint64_t held_bytes;
} shuffle_buffer;

/* A batch whose samples are chosen and measured. */
typedef struct batch_plan {
    uint32_t count;
    uint32_t padding;
    uint64_t *numbers;
    uint64_t *chosen;        /* their positions in the shuffle buffer */
    int64_t *header;         /* in the filler's `headers` */
    uint64_t header_address; /* the same, as the device sees it */
    uint64_t *bytes;         /* of each column */
} batch_plan;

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
    shared_memory column;  /* on its way to the device, or back from there to be read */
    size_t column_used;

    /* From a batch's `plan` to its `add`. */
    buffer scratch;
    buffer reasons;
    uint32_t skipped;

    host_reader reader; /* for row groups */
    bool has_reader;
} filler;

/* How batches are made. `b` is NULL without a shuffle buffer. */
struct fill_ops {
    /* Optional: turns the order's numbers into those of the format, and gives each one's index. */
    tw_status (*resolve)(const feed *fd, uint64_t *numbers, size_t count, uint64_t *index,
                         tw_error *error);

    /* Completes the header, with the offsets in bytes. It may drop samples from the plan. */
    tw_status (*plan)(filler *f, const shuffle_buffer *b, batch_plan *plan, tw_error *error);

    /* Fills the batch's columns and its origins, or adds the ranges that will. */
    tw_status (*add)(filler *f, const shuffle_buffer *b, const batch_plan *plan, tw_batch *batch,
                     tw_error *error);

    /* Optional: once the ranges have been read. It may add more. */
    tw_status (*finish)(filler *f, const batch_plan *plan, tw_batch *batch, tw_error *error);
};

/* A kind of shuffle buffer. Plans come one at a time, in order, and loads are begun in order. */
struct buffer_ops {
    /* Lays one out, and cuts it into loads that threads can share. */
    tw_status (*plan)(filler *f, shuffle_buffer *b, uint64_t number, tw_error *error);
    tw_status (*load)(filler *f, shuffle_buffer *b, size_t load, tw_error *error);
    void (*free)(const feed *fd, shuffle_buffer *b);
};

/* Takes consecutive batches from the pool, and fills them with one transfer: out of `b`, or if that
 * is NULL, the dataset. It lowers `*count` to the number that were admitted, which is one at least.
 */
tw_status fill_batches(filler *f, const shuffle_buffer *b, uint64_t first, tw_batch **batches,
                       size_t *count, tw_error *error);

/* The step after that, which needs no shuffle buffer. If either fails, it releases the batches. */
tw_status decode_batches(feed *fd, tw_batch **batches, size_t count, tw_error *error);
void filler_close(filler *f);

/* ---- For the kinds ---- */

/* Reads the filler's ranges, and forgets them. */
tw_status filler_transfer(filler *f, tw_error *error);

/* It keeps nothing that the memory held. */
tw_status filler_reserve(const filler *f, shared_memory *memory, size_t size, tw_error *error);

/* A plan begins with the first, writes the order's numbers to `samples`, and calls the second. */
tw_status shuffle_buffer_begin(const feed *fd, shuffle_buffer *b, uint64_t number, tw_error *error);
tw_status shuffle_buffer_resolve(const feed *fd, shuffle_buffer *b, tw_error *error);
