#include "feed/batch.h"

#include "base/clock.h"
#include "base/memory.h"

#include <stdlib.h>
#include <unistd.h>

typedef struct stream_use {
    void *stream;
    void *event;
} stream_use;

struct batch_pool {
    const gpu *gpu;
    keys *keys;
    pool_limits limits;
    pid_t owner;
    atomic_size_t references; /* the loader's, and each batch's */

    schema columns;
    buffer sources;

    /* For batches in host memory that a GPU copies from. */
    const gpu *pinned_for;
    engine *accountant;

    /* Under `mutex`. The oldest idle batch comes first, as its streams are likeliest to be done. */
    pthread_mutex_t mutex;
    TAILQ_HEAD(, tw_batch) idle;
    size_t idle_count;
    uint64_t idle_bytes;
    bool closed;
};

batch_pool *pool_open(const gpu *g, keys *k, pool_limits limits)
{
    batch_pool *pool = malloc(sizeof *pool);
    if (pool) {
        *pool = (batch_pool){g, k ? keys_retain(k) : NULL,         limits, getpid(),
                             1, .mutex = PTHREAD_MUTEX_INITIALIZER};
        TAILQ_INIT(&pool->idle);
    }
    return pool;
}

tw_status pool_describe(batch_pool *pool, const schema *columns, tw_error *error)
{
    for (unsigned i = 0; i < schema_count(columns); i++) {
        TRY(schema_add(&pool->columns, schema_field(columns, i), error));
    }
    return TW_OK;
}

tw_status pool_add_source(batch_pool *pool, tw_source *source, tw_error *error)
{
    tw_source **added = BUFFER_PUSH(&pool->sources, tw_source *);
    if (!added) {
        return fail_memory(error);
    }
    *added = source_retain(source);
    return TW_OK;
}

void pool_pin(batch_pool *pool, const gpu *g, engine *accountant)
{
    pool->pinned_for = g;
    pool->accountant = accountant;
}

static void free_memory(tw_batch *batch)
{
    const batch_pool *pool = batch->pool;
    if (!pool->pinned_for) {
        device_free(pool->gpu, &batch->memory);
        return;
    }
    engine_count_pinned(pool->accountant, -(int64_t)batch->pinned.size);
    shared_free(pool->pinned_for, &batch->pinned);
    batch->memory = (device_memory){0};
}

static tw_status reserve_memory(tw_batch *batch, uint64_t size, tw_error *error)
{
    const batch_pool *pool = batch->pool;
    if (!pool->pinned_for) {
        return device_reserve(pool->gpu, &batch->memory, size, error);
    }
    if (size > batch->memory.size) {
        free_memory(batch);
        /* Unpinning waits for the whole GPU, so there is room for a larger batch. */
        size = align_up(size + size / 4, HUGE_PAGE_BYTES);
        TRY(shared_allocate(pool->pinned_for, size, &batch->pinned, error));
        engine_count_pinned(pool->accountant, (int64_t)size);
        batch->memory = (device_memory){(uintptr_t)batch->pinned.host, size};
    }
    return TW_OK;
}

bool pool_is_ours(const batch_pool *pool)
{
    return pool->owner == getpid();
}

static void pool_release(batch_pool *pool)
{
    if (--pool->references == 0) {
        keys_release(pool->keys);
        schema_free(&pool->columns);
        for (size_t i = 0; i < BUFFER_COUNT(pool->sources, tw_source *); i++) {
            tw_source_close(BUFFER_ITEMS(pool->sources, tw_source *)[i]);
        }
        buffer_free(&pool->sources);
        free(pool);
    }
}

/* `cancelled` may be NULL, to wait however long it takes. */
static tw_status wait_for_streams(tw_batch *batch, const atomic_bool *cancelled, tw_error *error)
{
    int64_t start_ns = monotonic_ns();
    while (batch->use_count > 0) {
        void *event = BUFFER_ITEMS(batch->uses, stream_use)[batch->use_count - 1].event;
        bool done = true;
        if (event) {
            TRY(gpu_event_poll(event, &done, error));
        }
        if (done) {
            batch->use_count--;
        } else if (cancelled && *cancelled) {
            return fail_cancelled(error);
        } else {
            gpu_pause(start_ns);
        }
    }
    return TW_OK;
}

static void destroy(tw_batch *batch)
{
    batch_pool *pool = batch->pool;
    gpu_enter(pool->gpu);
    wait_for_streams(batch, NULL, NULL);
    for (size_t i = 0; i < BUFFER_COUNT(batch->uses, stream_use); i++) {
        gpu_event_close(BUFFER_ITEMS(batch->uses, stream_use)[i].event);
    }
    free_memory(batch);
    gpu_leave(pool->gpu);
    buffer_free(&batch->uses);
    buffer_free(&batch->named);
    buffer_free(&batch->origins);
    buffer_free(&batch->keys);
    buffer_free(&batch->reasons);
    free(batch);
    pool_release(pool);
}

static bool is_alike(const tw_batch *batch, uint64_t size)
{
    uint64_t larger = MAX(batch->largest_bytes, size);
    return larger <= batch->pool->limits.usual_bytes ||
           larger <= MIN(batch->largest_bytes, size) / 2 * 3;
}

/* The batch may be NULL. Under the mutex. */
static tw_batch *unlink_idle(batch_pool *pool, tw_batch *batch)
{
    if (batch) {
        TAILQ_REMOVE(&pool->idle, batch, idle_link);
        pool->idle_count--;
        pool->idle_bytes -= batch->memory.size;
    }
    return batch;
}

/* Takes the oldest idle batch of about this size, if there is one. */
static tw_batch *take_alike(batch_pool *pool, uint64_t size)
{
    pthread_mutex_lock(&pool->mutex);
    tw_batch *batch = TAILQ_FIRST(&pool->idle);
    while (batch && !is_alike(batch, size)) {
        batch = TAILQ_NEXT(batch, idle_link);
    }
    unlink_idle(pool, batch);
    pthread_mutex_unlock(&pool->mutex);
    return batch;
}

static void make_idle(tw_batch *batch)
{
    batch_pool *pool = batch->pool;
    pthread_mutex_lock(&pool->mutex);
    bool closed = pool->closed;
    if (!closed) {
        TAILQ_INSERT_TAIL(&pool->idle, batch, idle_link);
        pool->idle_count++;
        pool->idle_bytes += batch->memory.size;
    }
    pthread_mutex_unlock(&pool->mutex);
    if (closed) {
        destroy(batch);
    }
}

/* Frees the oldest idle batches, until the rest are within both bounds. */
static void trim(batch_pool *pool, size_t count, uint64_t bytes)
{
    for (;;) {
        pthread_mutex_lock(&pool->mutex);
        bool over = pool->idle_count > count || pool->idle_bytes > bytes;
        tw_batch *extra = over ? unlink_idle(pool, TAILQ_FIRST(&pool->idle)) : NULL;
        pthread_mutex_unlock(&pool->mutex);
        if (!extra) {
            return;
        }
        destroy(extra);
    }
}

void pool_close(batch_pool *pool)
{
    if (pool) {
        pthread_mutex_lock(&pool->mutex);
        pool->closed = true;
        pthread_mutex_unlock(&pool->mutex);
        trim(pool, 0, 0);
        pool_release(pool);
    }
}

tw_status pool_take(batch_pool *pool, uint64_t size, const atomic_bool *cancelled, tw_batch **taken,
                    tw_error *error)
{
    tw_batch *batch = take_alike(pool, size);
    bool allocates = !batch || size > batch->memory.size;
    trim(pool, pool->limits.idle_batches, allocates ? pool->limits.idle_bytes : UINT64_MAX);
    if (!batch) {
        size_t columns = MAX(schema_count(&pool->columns) + 1, COLUMNS_MAX);
        if (!(batch = calloc(1, sizeof *batch + columns * sizeof(tw_field)))) {
            return fail_memory(error);
        }
        batch->columns = (tw_field *)(batch + 1);
        batch->pool = pool;
        pool->references++;
    }
    tw_status status = wait_for_streams(batch, cancelled, error);
    if (status == TW_OK) {
        batch->largest_bytes = MAX(batch->largest_bytes, size);
        status = reserve_memory(batch, size, error);
    }
    if (status != TW_OK) {
        make_idle(batch);
        return status;
    }
    batch->references = 1;
    *taken = batch;
    return TW_OK;
}

void batch_shape(tw_batch *batch, uint32_t count, unsigned columns, const uint64_t *bytes,
                 bool labelled)
{
    const gpu *g = batch->pool->gpu;
    uint64_t end = batch_memory_bytes(count, columns, bytes);
    int64_t *header = pointer_to(batch->memory.address);
    for (unsigned column = 0; column < columns; column++) {
        end -= align_up(bytes[column], BATCH_ALIGN);
        batch->columns[column] = (tw_field){bytes[column], pointer_to(batch->memory.address + end),
                                            batch_header_offsets(header, count, column)};
    }
    buffer_clear(&batch->named);
    buffer_clear(&batch->origins);
    buffer_clear(&batch->keys);
    buffer_clear(&batch->reasons);
    batch->view = (tw_batch_view){
        .count = count,
        .gpu = gpu_ordinal(g),
        .bytes = batch->columns->bytes,
        .data = batch->columns->data,
        .offsets = batch->columns->offsets,
        .index = header,
        .labels = labelled ? header + count : NULL,
        .fields = batch->columns,
    };
}

tw_status batch_add_column(tw_batch *batch, const tw_column *column, tw_error *error)
{
    buffer_append(&batch->named, column, sizeof *column);
    return batch->named.failed ? fail_memory(error) : TW_OK;
}

uint64_t batch_field_bytes(const tw_batch *batch)
{
    uint64_t bytes = batch->view.bytes;
    for (unsigned i = 1; i < schema_count(&batch->pool->columns); i++) {
        bytes += batch->columns[i].bytes;
    }
    return bytes;
}

uint64_t batch_offset_unit(const tw_batch *batch, unsigned column)
{
    const schema *columns = &batch->pool->columns;
    return column < schema_count(columns) ? field_element_bytes(schema_field(columns, column)) : 1;
}

tw_status batch_name_columns(tw_batch *batch, tw_error *error)
{
    const schema *columns = &batch->pool->columns;
    buffer_clear(&batch->named);
    for (unsigned i = 0; i < schema_count(columns); i++) {
        const field *f = schema_field(columns, i);
        const tw_field *laid = &batch->columns[i];
        tw_column c = {f->name, f->kind, laid->data, laid->offsets, "uint8", 1};
        c.dtype = f->kind == TW_KIND_LIST ? f->type.dtype->name : c.dtype;
        c.shape[0] = (int64_t)(laid->bytes / field_element_bytes(f));
        c.strides[0] = 1;
        TRY(batch_add_column(batch, &c, error));
        if (f->kind == TW_KIND_NUMBER) {
            batch_set_type(batch, i, &f->type, false);
        }
    }
    return TW_OK;
}

void batch_set_type(tw_batch *batch, unsigned column, const array_type *type, bool channels_last)
{
    tw_batch_view *view = &batch->view;
    tw_column *c = &BUFFER_ITEMS(batch->named, tw_column)[column];
    *c = (tw_column){c->name, TW_KIND_NUMBER, c->data, NULL, type->dtype->name, type->rank + 1};
    c->shape[0] = view->count;
    memcpy(c->shape + 1, type->shape, type->rank * sizeof *type->shape);
    int64_t stride = channels_last ? c->shape[1] : 1;
    for (uint32_t axis = c->rank; axis-- > 0;) {
        bool fastest = channels_last && axis == 1;
        c->strides[axis] = fastest ? 1 : stride;
        stride *= fastest ? 1 : c->shape[axis];
    }
    if (column == 0) {
        view->dtype = c->dtype;
        view->rank = c->rank;
        memcpy(view->shape, c->shape, sizeof c->shape);
        memcpy(view->strides, c->strides, sizeof c->strides);
    }
}

const tw_column *tw_batch_column(const tw_batch *batch, uint32_t column)
{
    bool has_it = column < BUFFER_COUNT(batch->named, tw_column);
    return has_it ? &BUFFER_ITEMS(batch->named, tw_column)[column] : NULL;
}

tw_status batch_copy_in(tw_batch *batch, const void *from, void *to, size_t size, void *stream,
                        tw_error *error)
{
    if (batch->pool->gpu) {
        return gpu_copy_to_device((uintptr_t)to, from, size, stream, error);
    }
    memcpy(to, from, size);
    return TW_OK;
}

const tw_batch_view *tw_batch_get(const tw_batch *batch)
{
    return &batch->view;
}

tw_status tw_batch_key(const tw_batch *batch, uint32_t position, char key[TW_KEY_BYTES],
                       tw_error *error)
{
    if (position >= batch->view.count) {
        return fail(error, TW_INVALID, "a batch of %u has no sample %u", batch->view.count,
                    position);
    }
    if (batch->keys.size > 0) {
        slice own = batch_own_key(batch, position);
        memcpy(key, own.data, own.size + 1);
        return TW_OK;
    }
    const batch_pool *pool = batch->pool;
    uint64_t origin = BUFFER_ITEMS(batch->origins, uint64_t)[position];
    if (pool->sources.size > 0) {
        scan_table *t = BUFFER_ITEMS(pool->sources, tw_source *)[origin >> ORIGIN_ROW_BITS]->table;
        TRY(table_enter(t, error));
        return table_key(t, origin % ((uint64_t)1 << ORIGIN_ROW_BITS), key, error);
    }
    return keys_get(pool->keys, origin, key, error);
}

static bool add_use(tw_batch *batch, void *stream)
{
    for (size_t i = 0; i < batch->use_count; i++) {
        if (BUFFER_ITEMS(batch->uses, stream_use)[i].stream == stream) {
            return true;
        }
    }
    if (batch->use_count == BUFFER_COUNT(batch->uses, stream_use)) {
        stream_use *added = BUFFER_PUSH(&batch->uses, stream_use);
        if (!added) {
            return false;
        }
        added->event = NULL;
    }
    BUFFER_ITEMS(batch->uses, stream_use)[batch->use_count++].stream = stream;
    return true;
}

tw_status tw_batch_use_stream(tw_batch *batch, void *stream, tw_error *error)
{
    batch_pool *pool = batch->pool;
    if (!pool->gpu) {
        return TW_OK;
    }
    pthread_mutex_lock(&pool->mutex);
    bool added = add_use(batch, stream);
    pthread_mutex_unlock(&pool->mutex);
    return added ? TW_OK : fail_memory(error);
}

void tw_batch_retain(tw_batch *batch)
{
    batch->references++;
}

void tw_batch_release(tw_batch *batch)
{
    if (!batch || --batch->references > 0 || !pool_is_ours(batch->pool)) {
        return;
    }
    if (batch->use_count > 0) {
        gpu_enter(batch->pool->gpu);
        for (size_t i = 0; i < batch->use_count; i++) {
            /* This fails only once the context is broken or gone, and then so does all else. */
            stream_use *use = &BUFFER_ITEMS(batch->uses, stream_use)[i];
            gpu_event_record(&use->event, use->stream, NULL);
        }
        gpu_leave(batch->pool->gpu);
    }
    make_idle(batch);
}
