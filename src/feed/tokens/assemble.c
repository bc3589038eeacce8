#include "feed/tokens/assemble.h"

#include "feed/tokens/stage.h"
#include "gpu/expansion.h"

#include <stdlib.h>

#define ARRAYS_MAX 4

static const char *const array_names[ARRAYS_MAX] = {"input_ids", "labels", "position_ids",
                                                    "attention_mask"};

/* Offsets in a batch's memory. The *front* is all that comes before the arrays of tokens. */
typedef struct layout {
    uint32_t rows;
    uint64_t sources;
    uint64_t edges;
    uint64_t extras[VALUES_MAX];
    uint64_t arrays[ARRAYS_MAX]; /* 0 for one that is left out */
    uint64_t end;
} layout;

static uint64_t take_room(layout *l, uint64_t bytes)
{
    l->end += align_up(bytes, BATCH_ALIGN);
    return l->end - align_up(bytes, BATCH_ALIGN);
}

static layout lay_out(const assembler *a, const token_job *job)
{
    const token_plan *plan = &a->feed->plan;
    const corpus *c = &plan->supplies->corpus;
    layout l = {(uint32_t)BUFFER_COUNT(job->rows, planned_row)};
    take_room(&l, batch_header_bytes(l.rows, 1));
    l.sources = take_room(&l, l.rows * sizeof(int64_t));
    l.edges = take_room(&l, a->edges.size);
    for (unsigned v = VALUE_EXTRA; v < c->values; v++) {
        l.extras[v] = take_room(&l, l.rows * corpus_number_bytes(c, v));
    }
    for (size_t i = 0; i < ARRAYS_MAX - (plan->tokens.pack != TW_PACK_NONE); i++) {
        l.arrays[i] = take_room(&l, (uint64_t)l.rows * plan->tokens.length * sizeof(int64_t));
    }
    return l;
}

static void write_row(const assembler *a, const token_job *job, const layout *l, uint32_t i)
{
    const token_plan *plan = &a->feed->plan;
    const planned_row *row = &BUFFER_ITEMS(job->rows, planned_row)[i];
    const document_part *doc = row_parts(job, row);
    const corpus *c = &plan->supplies[row->source].corpus;
    int64_t *header = BUFFER_ITEMS(a->front, int64_t);
    header[i] = (int64_t)corpus_sample(c, doc->document);
    header[l->sources / sizeof *header + i] = row->source;
    batch_header_offsets(header, l->rows, 0)[i + 1] =
        (i + (int64_t)1) * plan->tokens.length * (int64_t)sizeof(int64_t);
    for (unsigned v = VALUE_EXTRA; v < c->values; v++) {
        tw_value value = documents_value(doc->holder, doc->slot, v);
        if (value.data) {
            memcpy(a->front.data + l->extras[v] + i * value.size, value.data, value.size);
        }
    }
}

static tw_status write_front(assembler *a, const token_job *job, const layout *l, tw_error *error)
{
    buffer_clear(&a->front);
    if (!buffer_extend(&a->front, l->arrays[0])) {
        return fail_memory(error);
    }
    memset(a->front.data, 0, a->front.size);
    memcpy(a->front.data + l->edges, a->edges.data, a->edges.size);
    for (uint32_t i = 0; i < l->rows; i++) {
        write_row(a, job, l, i);
    }
    return TW_OK;
}

static void add_numbers(tw_batch *batch, const char *name, uint64_t offset, const char *type,
                        int64_t count, const int64_t *shape, uint32_t rank)
{
    tw_column column = {name,          TW_KIND_NUMBER,   pointer_to(batch->memory.address + offset),
                        .dtype = type, .rank = rank + 1, .shape = {count}};
    int64_t stride = 1;
    for (uint32_t axis = rank; axis > 0; axis--) {
        column.strides[axis] = stride;
        stride *= column.shape[axis] = shape[axis - 1];
    }
    column.strides[0] = stride;
    batch_add_column(batch, &column, NULL);
}

static tw_status describe(const assembler *a, const token_job *job, const layout *l,
                          tw_error *error)
{
    const token_plan *plan = &a->feed->plan;
    const corpus *c = &plan->supplies->corpus;
    tw_batch *batch = job->batch;
    int64_t length = plan->tokens.length;
    uint64_t bytes = l->arrays[1] - l->arrays[0];
    batch_shape(batch, l->rows, 1, &bytes, false);
    batch->view.data = batch->columns->data = pointer_to(batch->memory.address + l->arrays[0]);
    batch->view.bytes = batch->columns->bytes = l->rows * (uint64_t)length * sizeof(int64_t);
    batch->view.padding = job->padding;
    batch->view.sources =
        plan->weights.is_mix ? pointer_to(batch->memory.address + l->sources) : NULL;
    for (size_t i = 0; i < ARRAYS_MAX && l->arrays[i]; i++) {
        add_numbers(batch, array_names[i], l->arrays[i], "int64", l->rows, &length, 1);
    }
    int64_t edges = (int64_t)BUFFER_COUNT(a->edges, int32_t);
    add_numbers(batch, "cu_seq_lens_q", l->edges, "int32", edges, NULL, 0);
    add_numbers(batch, "cu_seq_lens_k", l->edges, "int32", edges, NULL, 0);
    tw_column longest = {"max_length_q", TW_KIND_NUMBER, .dtype = "int64", .shape = {a->longest}};
    batch_add_column(batch, &longest, NULL);
    longest.name = "max_length_k";
    batch_add_column(batch, &longest, NULL);
    for (unsigned v = VALUE_EXTRA; v < c->values; v++) {
        const tw_source_field *f = c->fields[v];
        add_numbers(batch, f->name, l->extras[v], f->dtype, l->rows, f->shape, f->rank);
    }
    if (batch->named.failed) {
        return fail_memory(error);
    }
    batch_set_type(batch, 0, &(array_type){dtype_named("int64"), 1, {length}}, false);
    return TW_OK;
}

/* ---- On the device ---- */

/* Reads the tokens that lie in place, and with the first source's whatever `extra` has. */
static tw_status read_ranges(assembler *a, uint64_t staged, buffer *extra, tw_error *error)
{
    token_feed *f = a->feed;
    for (size_t i = 0; i < f->plan.weights.count; i++) {
        buffer *ranges = &a->ranges[i];
        for (size_t r = 0; r < BUFFER_COUNT(*ranges, range); r++) {
            BUFFER_ITEMS(*ranges, range)[r].target += staged;
        }
        if (i == 0 && extra) {
            buffer_add(ranges, buffer_slice(extra));
        }
        if (ranges->failed || (extra && extra->failed)) {
            return fail_memory(error);
        }
        if (ranges->size > 0) {
            TRY(engine_read(&f->engine, a->lane, f->placed[i].is_used ? &f->placed[i].route : NULL,
                            BUFFER_ITEMS(*ranges, range), BUFFER_COUNT(*ranges, range), error));
        }
    }
    return TW_OK;
}

static tw_status expand_on_host(assembler *a, tw_batch *batch, expand_job *e, uint32_t *complaint,
                                tw_error *error)
{
    e->runs = (uintptr_t)a->runs.data;
    e->tokens = (uintptr_t)a->staged.data;
    e->complaint = (uintptr_t)complaint;
    *complaint = 0;
    TRY(read_ranges(a, e->tokens, NULL, error));
    memcpy(pointer_to(batch->memory.address), a->front.data, a->front.size);
    expansion_run_on_host(e);
    return TW_OK;
}

/* Pinning and unpinning wait for the whole GPU, so there is room for larger batches. */
static tw_status reserve_pinned(assembler *a, size_t size, tw_error *error)
{
    engine *e = &a->feed->engine;
    if (size <= a->pinned.size) {
        return TW_OK;
    }
    engine_count_pinned(e, -(int64_t)a->pinned.size);
    shared_free(e->gpu, &a->pinned);
    TRY(shared_allocate(e->gpu, 2 * size, &a->pinned, error));
    engine_count_pinned(e, (int64_t)a->pinned.size);
    return TW_OK;
}

/* Has `copies` take host memory to an address on the GPU, by way of `*used` in the pinned memory.
 */
static void send(assembler *a, const buffer *bytes, uint64_t target, size_t *used)
{
    memcpy(a->pinned.host + *used, bytes->data, bytes->size);
    ranges_add_copy(&a->copies, a->pinned.address + *used, target, bytes->size);
    *used += align_up(bytes->size, BATCH_ALIGN);
}

static tw_status expand_on_gpu(assembler *a, tw_batch *batch, expand_job *e, uint32_t *complaint,
                               tw_error *error)
{
    const gpu *g = a->feed->engine.gpu;
    size_t runs_at = align_up(a->staged.size + 1, BATCH_ALIGN);
    size_t size = runs_at + a->runs.size;
    size_t used = a->copies.size > 0 ? runs_at : 0;
    TRY(reserve_pinned(a, used + a->runs.size + a->front.size + 3 * (size_t)BATCH_ALIGN, error));
    TRY(device_reserve(g, &a->on_gpu, size > a->on_gpu.size ? 2 * size : size, error));
    if (!a->stream) {
        TRY(gpu_stream_open(&a->stream, error));
    }
    e->tokens = a->on_gpu.address;
    e->runs = a->on_gpu.address + runs_at;
    for (size_t i = 0; i < BUFFER_COUNT(a->copies, range); i++) {
        range *r = &BUFFER_ITEMS(a->copies, range)[i];
        memcpy(a->pinned.host + r->offset, a->staged.data + r->offset, r->size);
        a->feed->engine.moved_bytes[COUNT_STAGED] += r->size;
        r->offset += a->pinned.address;
        r->target += e->tokens;
    }
    send(a, &a->runs, e->runs, &used);
    send(a, &a->front, batch->memory.address, &used);
    memset(a->pinned.host + used, 0, sizeof *complaint);
    e->complaint = a->pinned.address + used;
    TRY(read_ranges(a, e->tokens, &a->copies, error));
    TRY(expansion_launch(g, e, a->stream, error));
    TRY(gpu_stream_wait(a->stream, error));
    memcpy(complaint, a->pinned.host + used, sizeof *complaint);
    return TW_OK;
}

static tw_status expand(assembler *a, const token_job *job, const layout *l, tw_error *error)
{
    const token_feed *f = a->feed;
    uint64_t base = job->batch->memory.address;
    expand_job e = {.input_ids = base + l->arrays[0],
                    .labels = base + l->arrays[1],
                    .position_ids = base + l->arrays[2],
                    .attention_mask = l->arrays[3] ? base + l->arrays[3] : 0,
                    .vocabulary = f->vocabulary,
                    .pad_token = f->pad_token,
                    .run_count = (unsigned)BUFFER_COUNT(a->runs, expand_run) - 1,
                    .total = l->rows * f->plan.tokens.length};
    uint32_t complaint = 0;
    TRY((f->engine.gpu ? expand_on_gpu : expand_on_host)(a, job->batch, &e, &complaint, error));
    if (complaint == 0) {
        return TW_OK;
    }
    int64_t id = 0;
    const void *place = pointer_to(e.input_ids + (complaint - 1) * sizeof id);
    TRY(tw_copy_to_host(gpu_ordinal(f->engine.gpu), &id, place, sizeof id, error));
    return stage_fail_id(a, job, complaint - 1, id, error);
}

static tw_status name_rows(const assembler *a, const token_job *job, tw_error *error)
{
    for (size_t i = 0; i < BUFFER_COUNT(job->rows, planned_row); i++) {
        const planned_row *row = &BUFFER_ITEMS(job->rows, planned_row)[i];
        const corpus *c = &a->feed->plan.supplies[row->source].corpus;
        uint64_t draw = source_draw(c->source, corpus_sample(c, row_parts(job, row)->document));
        batch_add_origin(job->batch, row->source, source_row(c->source, 0, draw));
    }
    return job->batch->origins.failed ? fail_memory(error) : TW_OK;
}

tw_status assemble(assembler *a, token_job *job, tw_error *error)
{
    token_feed *f = a->feed;
    if (!a->readers) {
        a->readers = (tw_reader **)calloc(f->plan.weights.count, sizeof(tw_reader *));
    }
    if (!a->ranges) {
        a->ranges = calloc(f->plan.weights.count, sizeof *a->ranges);
    }
    if (!a->readers || !a->ranges) {
        return fail_memory(error);
    }
    TRY(stage_rows(a, job, error));
    layout l = lay_out(a, job);
    TRY(write_front(a, job, &l, error));
    /* With room for more segments, so that the memory suits the next batch too. */
    uint64_t size = l.end - l.arrays[0] + align_up(l.arrays[0], (l.end - l.arrays[0]) / 16 + 1);
    TRY(pool_take(f->pool, size, &f->engine.cancelled, &job->batch, error));
    TRY(describe(a, job, &l, error));
    TRY(name_rows(a, job, error));
    return expand(a, job, &l, error);
}

void assembler_close_readers(assembler *a)
{
    for (size_t i = 0; a->readers && i < a->feed->plan.weights.count; i++) {
        tw_reader_close(a->readers[i]);
        a->readers[i] = NULL;
    }
}

void assembler_close(assembler *a)
{
    engine *e = &a->feed->engine;
    assembler_close_readers(a);
    for (size_t i = 0; a->ranges && i < a->feed->plan.weights.count; i++) {
        buffer_free(&a->ranges[i]);
    }
    free((void *)a->readers);
    free(a->ranges);
    buffer *own[] = {&a->copies, &a->staged, &a->runs, &a->edges, &a->learned, &a->front};
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        buffer_free(own[i]);
    }
    engine_count_pinned(e, -(int64_t)a->pinned.size);
    shared_free(e->gpu, &a->pinned);
    device_free(e->gpu, &a->on_gpu);
    gpu_stream_close(a->stream);
}
