/* Batches, and the pool that reuses their memory.
 *
 * The last release of a batch records an event on each stream that used it, and the memory is
 * filled again only after those events. So a consumer may queue work on a batch and drop it at
 * once. The pool lives until its loader has closed and its last batch is released.
 *
 * Memory is reused only for a batch of about its size, so a rare huge batch does not leave every
 * buffer huge. Freeing waits for the whole GPU, so idle memory is given back only when the pool
 * has to allocate anyway, or holds too many batches. */
#pragma once

#include "feed/formats/samples.h"
#include "feed/scan/source.h"

#include <sys/queue.h>

#define BATCH_ALIGN 256

typedef struct batch_pool batch_pool;

struct tw_batch {
    tw_batch_view view;
    batch_pool *pool;
    atomic_uint references;
    device_memory memory;
    shared_memory pinned;   /* the same, in a pool that pins */
    uint64_t largest_bytes; /* that this memory was taken for */
    uint64_t number;        /* within its epoch, until it is decoded */
    tw_field *columns;
    buffer named;   /* a tw_column each */
    buffer origins; /* each sample's object, or its row in a source's table: a uint64_t */
    buffer keys;    /* each sample's key, terminated, if its origin does not tell it */
    buffer reasons; /* for what was skipped */

    /* Under the pool's mutex while the batch is out. */
    buffer uses;      /* a stream and an event each; the events outlast the use */
    size_t use_count; /* how many of them are current */
    TAILQ_ENTRY(tw_batch) idle_link;
};

typedef struct pool_limits {
    size_t idle_batches;
    uint64_t idle_bytes;
    uint64_t usual_bytes; /* batches up to this size all count as alike */
} pool_limits;

/* NULL if memory runs out. `k` names the batches' origins, and may be NULL. */
batch_pool *pool_open(const gpu *g, keys *k, pool_limits limits);

/* These two are for a new pool. The first names and types the first columns of its batches. The
 * second says that their origins are the rows of a source, or of several in a mix. */
tw_status pool_describe(batch_pool *pool, const schema *columns, tw_error *error);
tw_status pool_add_source(batch_pool *pool, tw_source *source, tw_error *error);
void pool_close(batch_pool *pool);

/* Pins a new pool's host memory for a GPU, unless that is NULL. Its batches must all be released
 * before it closes, and its callers must have entered that GPU. */
void pool_pin(batch_pool *pool, const gpu *g, engine *accountant);

/* False in the child of a fork, where the pool and its loader must be left alone. */
bool pool_is_ours(const batch_pool *pool);

/* Gives a batch that nobody uses, with one reference and `size` bytes of memory. Waits for a
 * consumer's streams only until `*cancelled`. The calling thread must have entered the GPU, if
 * there is one. */
tw_status pool_take(batch_pool *pool, uint64_t size, const atomic_bool *cancelled, tw_batch **taken,
                    tw_error *error);

/* A batch's memory starts with a header: the index, the labels, and each column's offsets. Then
 * come the columns' bytes, those of the first one last. */
static inline uint64_t batch_header_bytes(uint64_t count, unsigned columns)
{
    return align_up((2 * count + columns * (count + 1)) * sizeof(int64_t), BATCH_ALIGN);
}

static inline int64_t *batch_header_offsets(int64_t *header, uint64_t count, unsigned column)
{
    return header + 2 * count + column * (count + 1);
}

/* The memory that `count` samples take, with columns of these sizes. */
static inline uint64_t batch_memory_bytes(uint64_t count, unsigned columns, const uint64_t *bytes)
{
    uint64_t size = batch_header_bytes(count, columns);
    for (unsigned column = 0; column < columns; column++) {
        size += align_up(bytes[column], BATCH_ALIGN);
    }
    return size;
}

/* Lays those samples out in a batch that has that much memory, and fills in the view. */
void batch_shape(tw_batch *batch, uint32_t count, unsigned columns, const uint64_t *bytes,
                 bool labelled);

/* Names the columns as the pool describes them, once their counts and sizes are final. */
tw_status batch_name_columns(tw_batch *batch, tw_error *error);

/* In all its fields together. */
uint64_t batch_field_bytes(const tw_batch *batch);

/* Adds a named column of any shape, after batch_shape. Its texts must outlast the batch. */
tw_status batch_add_column(tw_batch *batch, const tw_column *column, tw_error *error);

/* The bytes that a column's offsets count in. */
uint64_t batch_offset_unit(const tw_batch *batch, unsigned column);

/* Says that a named column holds arrays. With `channels_last` their first axis varies fastest. */
void batch_set_type(tw_batch *batch, unsigned column, const array_type *type, bool channels_last);

/* Appends the origin of a mix's sample. Its highest bits tell which of the pool's sources has it.
 */
#define ORIGIN_ROW_BITS 52

static inline void batch_add_origin(tw_batch *batch, uint64_t source, uint64_t row)
{
    buffer_append(&batch->origins, &(uint64_t){source << ORIGIN_ROW_BITS | row}, sizeof row);
}

/* Of a batch that has `keys`. */
static inline slice batch_own_key(const tw_batch *batch, uint32_t position)
{
    const char *key = batch->keys.data;
    for (; position > 0; position--) {
        key += strlen(key) + 1;
    }
    return slice_of(key);
}

/* Copies host memory into a batch's arrays. On a GPU it queues the copy on `stream`. */
tw_status batch_copy_in(tw_batch *batch, const void *from, void *to, size_t size, void *stream,
                        tw_error *error);
