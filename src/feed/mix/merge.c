#include "feed/mix/merge.h"

#include <stdlib.h>

typedef struct merging {
    merger *merger;
    const sample_pick *picks;
    size_t pick_count;
    unsigned columns;
    uint32_t count;  /* of samples */
    uint64_t *bytes; /* of each column, and then of the sources' numbers */
    size_t header_at;
    tw_batch *batch;
} merging;

static tw_status transfer(merger *m, tw_error *error)
{
    tw_status status = m->ranges.failed
                           ? fail_memory(error)
                           : engine_read(m->engine, m->lane, NULL, BUFFER_ITEMS(m->ranges, range),
                                         BUFFER_COUNT(m->ranges, range), error);
    buffer_clear(&m->ranges);
    return status;
}

/* The index, the labels and all offsets lie at the start of a batch, and these offsets come last.
 */
static size_t header_bytes(const tw_batch *batch)
{
    const int64_t *last = batch->columns[BUFFER_COUNT(batch->named, tw_column) - 1].offsets;
    return align_up((uintptr_t)(last + batch->view.count + 1) - batch->memory.address, BATCH_ALIGN);
}

/* Brings the header of each batch that is picked from to the host, once. */
static tw_status fetch_headers(merging *g, tw_error *error)
{
    merger *m = g->merger;
    size_t sources = m->parts->weights.count;
    buffer_clear(&m->headers_at);
    size_t *at = buffer_extend(&m->headers_at, (g->pick_count + sources) * sizeof *at);
    if (!at) {
        return fail_memory(error);
    }
    size_t *latest = memset(at + g->pick_count, 0, sources * sizeof *at); /* a pick, plus 1 */
    for (size_t i = 0; i < g->pick_count; i++) {
        const sample_pick *pick = &g->picks[i];
        size_t before = latest[pick->source];
        bool is_known = before > 0 && g->picks[before - 1].batch == pick->batch;
        at[i] = is_known ? at[before - 1] : g->header_at;
        latest[pick->source] = i + 1;
        g->count += pick->count;
        if (!is_known) {
            ranges_add_copy(&m->ranges, pick->batch->memory.address, at[i],
                            header_bytes(pick->batch));
            g->header_at += header_bytes(pick->batch);
        }
    }
    size_t size =
        g->header_at + batch_header_bytes(g->count, g->columns + 1) + g->count * sizeof(int64_t);
    if (size > m->headers.size) {
        shared_free(m->engine->gpu, &m->headers);
        TRY(shared_allocate(m->engine->gpu, 4 * size, &m->headers, error));
    }
    for (size_t i = 0; i < BUFFER_COUNT(m->ranges, range); i++) {
        BUFFER_ITEMS(m->ranges, range)[i].target += m->headers.address;
    }
    return transfer(m, error);
}

/* The copy on the host of an array in a pick's header, from its first sample on. */
static const int64_t *on_host(const merging *g, size_t pick, const int64_t *array)
{
    const merger *m = g->merger;
    const char *header = m->headers.host + BUFFER_ITEMS(m->headers_at, size_t)[pick];
    header += (uintptr_t)array - g->picks[pick].batch->memory.address;
    return (const int64_t *)(const void *)header + g->picks[pick].first;
}

static const tw_column *column_of(const merging *g, size_t pick, unsigned column)
{
    const sample_pick *p = &g->picks[pick];
    return tw_batch_column(p->batch, g->merger->parts->parts[p->source].columns[column]);
}

/* Where a sample of a pick starts in a column, in bytes. */
static uint64_t start_of(const merging *g, size_t pick, unsigned column, uint32_t sample)
{
    const tw_column *c = column_of(g, pick, column);
    uint64_t element_bytes = dtype_named(c->dtype)->bytes;
    if (c->offsets) {
        return (uint64_t)on_host(g, pick, c->offsets)[sample] * element_bytes;
    }
    return (g->picks[pick].first + (uint64_t)sample) * (uint64_t)c->strides[0] * element_bytes;
}

static void copy_column(const merging *g, unsigned column, int64_t *offsets)
{
    uint64_t target = (uintptr_t)g->batch->columns[column].data;
    *offsets = 0;
    for (size_t i = 0; i < g->pick_count; i++) {
        uint32_t count = g->picks[i].count;
        if (count == 0) {
            continue;
        }
        const tw_column *c = column_of(g, i, column);
        uint64_t start = start_of(g, i, column, 0);
        uint64_t size = start_of(g, i, column, count) - start;
        ranges_add_copy(&g->merger->ranges, (uintptr_t)c->data + start, target, size);
        target += size;
        const int64_t *old = c->offsets ? on_host(g, i, c->offsets) : NULL;
        for (uint32_t k = 0; k < count; k++, offsets++) {
            offsets[1] = offsets[0] + (old ? old[k + 1] - old[k] : (int64_t)(size / count));
        }
    }
}

/* Any source's column tells the type, and whether the channels come last. */
static tw_status name_columns(const merging *g, tw_error *error)
{
    TRY(batch_name_columns(g->batch, error));
    for (unsigned column = 0; column < g->columns; column++) {
        const tw_column *c = column_of(g, 0, column);
        if (!c->offsets) {
            array_type type = {dtype_named(c->dtype), c->rank - 1};
            memcpy(type.shape, c->shape + 1, type.rank * sizeof *type.shape);
            batch_set_type(g->batch, column, &type, c->rank > 2 && c->strides[1] < c->strides[2]);
        }
    }
    return TW_OK;
}

static void note_skipped(tw_batch *to, const sample_pick *pick)
{
    const char *reason = pick->batch->view.skipped_reasons;
    for (uint32_t i = pick->batch->view.count; i < pick->first; i++) {
        reason += strlen(reason) + 1;
    }
    buffer_append(&to->reasons, reason, strlen(reason) + 1);
    to->view.skipped++;
    to->view.skipped_reasons = to->reasons.data;
}

static tw_status note_key(const merging *g, const sample_pick *pick, uint32_t position,
                          tw_error *error)
{
    char key[TW_KEY_BYTES];
    if (g->merger->parts->has_own_keys) {
        TRY(tw_batch_key(pick->batch, position, key, error));
        buffer_append(&g->batch->keys, key, strlen(key) + 1);
    } else {
        batch_add_origin(g->batch, pick->source,
                         BUFFER_ITEMS(pick->batch->origins, uint64_t)[position]);
    }
    return TW_OK;
}

/* Writes the index, the labels and the sources' numbers. */
static tw_status note_samples(const merging *g, int64_t *header, int64_t *sources, tw_error *error)
{
    tw_batch *to = g->batch;
    for (size_t i = 0, at = 0; i < g->pick_count; i++) {
        const sample_pick *pick = &g->picks[i];
        const tw_batch_view *from = &pick->batch->view;
        if (pick->count == 0) {
            note_skipped(to, pick);
        }
        for (uint32_t k = 0; k < pick->count; k++, at++) {
            header[at] = on_host(g, i, from->index)[k];
            header[g->count + at] = from->labels ? on_host(g, i, from->labels)[k] : -1;
            sources[at] = pick->source;
            TRY(note_key(g, pick, pick->first + k, error));
        }
    }
    return to->reasons.failed || to->keys.failed || to->origins.failed ? fail_memory(error) : TW_OK;
}

/* The sources' numbers lie in one more column, which has no name. */
static tw_status merge(merging *g, tw_error *error)
{
    merger *m = g->merger;
    TRY(fetch_headers(g, error));
    for (unsigned column = 0; column < g->columns; column++) {
        for (size_t i = 0; i < g->pick_count; i++) {
            uint32_t count = g->picks[i].count;
            g->bytes[column] +=
                count ? start_of(g, i, column, count) - start_of(g, i, column, 0) : 0;
        }
    }
    g->bytes[g->columns] = g->count * sizeof(int64_t);
    TRY(pool_take(m->pool, batch_memory_bytes(g->count, g->columns + 1, g->bytes),
                  &m->engine->cancelled, &g->batch, error));
    batch_shape(g->batch, g->count, g->columns + 1, g->bytes, m->parts->has_labels);
    g->batch->view.sources = (int64_t *)(void *)g->batch->columns[g->columns].data;
    TRY(name_columns(g, error));

    size_t size = batch_header_bytes(g->count, g->columns + 1);
    int64_t *header = memset(m->headers.host + g->header_at, 0, size);
    TRY(note_samples(g, header, header + size / sizeof *header, error));
    for (unsigned column = 0; column < g->columns; column++) {
        copy_column(g, column, batch_header_offsets(header, g->count, column));
    }
    uint64_t address = m->headers.address + g->header_at;
    ranges_add_copy(&m->ranges, address, g->batch->memory.address, size);
    ranges_add_copy(&m->ranges, address + size, (uintptr_t)g->batch->view.sources,
                    g->bytes[g->columns]);
    return transfer(m, error);
}

tw_status merge_picks(merger *m, const sample_pick *picks, size_t count, tw_batch **batch,
                      tw_error *error)
{
    merging g = {m, picks, count, schema_count(&m->parts->columns)};
    buffer_clear(&m->ranges);
    g.bytes = calloc(g.columns + 1, sizeof *g.bytes);
    tw_status status = g.bytes ? merge(&g, error) : fail_memory(error);
    free(g.bytes);
    *batch = g.batch;
    return status;
}

void merger_close(merger *m)
{
    shared_free(m->engine->gpu, &m->headers);
    buffer_free(&m->ranges);
    buffer_free(&m->headers_at);
}
