#include "feed/readers/rows.h"

#include <stdlib.h>

rows *rows_new(unsigned columns)
{
    rows *r = calloc(1, sizeof *r + columns * sizeof(row_column));
    if (r) {
        r->references = 1;
        r->column_count = columns;
        r->columns = (row_column *)(r + 1);
    }
    return r;
}

rows *rows_retain(rows *r)
{
    r->references++;
    return r;
}

void rows_release(rows *r)
{
    if (!r || --r->references > 0) {
        return;
    }
    if (r->release) {
        r->release(r->owner);
    }
    for (unsigned i = 0; i < r->column_count; i++) {
        buffer_free(&r->columns[i].spans);
        buffer_free(&r->columns[i].data);
        buffer_free(&r->columns[i].partials);
    }
    buffer_free(&r->faults);
    free(r);
}

uint64_t rows_bytes(const rows *r)
{
    uint64_t bytes = r->borrowed_bytes + r->faults.size;
    for (unsigned i = 0; i < r->column_count; i++) {
        bytes += r->columns[i].spans.size + r->columns[i].data.size + r->columns[i].partials.size;
    }
    return bytes;
}

static void set_span(rows *r, unsigned column, value_span span)
{
    buffer *spans = &r->columns[column].spans;
    spans->size = MIN(spans->size, r->count * sizeof span);
    buffer_append(spans, &span, sizeof span);
}

void rows_set_tail(rows *r, unsigned column, size_t start)
{
    set_span(r, column, (value_span){start, r->columns[column].data.size - start});
}

void rows_set(rows *r, unsigned column, slice value)
{
    size_t start = r->columns[column].data.size;
    buffer_add(&r->columns[column].data, value);
    rows_set_tail(r, column, start);
}

tw_status rows_end(rows *r, tw_error *error)
{
    for (unsigned i = 0; i < r->column_count; i++) {
        const row_column *c = &r->columns[i];
        if (BUFFER_COUNT(c->spans, value_span) == r->count) {
            set_span(r, i, (value_span){0, VALUE_NULL});
        }
        if (c->spans.failed || c->data.failed) {
            return fail_memory(error);
        }
    }
    r->count++;
    return TW_OK;
}

tw_status rows_end_bad(rows *r, const char *message, tw_error *error)
{
    for (unsigned i = 0; i < r->column_count; i++) {
        set_span(r, i, (value_span){0, VALUE_NULL});
    }
    buffer_append(&r->faults, &r->count, sizeof r->count);
    buffer_append(&r->faults, message, strlen(message) + 1);
    return r->faults.failed ? fail_memory(error) : rows_end(r, error);
}

const char *rows_fault(const rows *r, uint32_t row)
{
    for (size_t at = 0; at < r->faults.size;) {
        uint32_t bad = 0;
        memcpy(&bad, r->faults.data + at, sizeof bad);
        const char *message = r->faults.data + at + sizeof bad;
        if (bad >= row) {
            return bad == row ? message : NULL;
        }
        at += sizeof bad + strlen(message) + 1;
    }
    return NULL;
}

slice rows_partial(const rows *r, unsigned column, uint32_t row)
{
    const row_column *c = &r->columns[column];
    value_span v = BUFFER_ITEMS(c->spans, value_span)[row];
    if (v.size != VALUE_NULL || v.start == 0) {
        return (slice){0};
    }
    return cursor_slice(&(cursor){slice_from(buffer_slice(&c->partials), v.start - 1)});
}

tw_status rows_copy(rows *to, const rows *from, uint32_t row, tw_error *error)
{
    const char *fault = rows_fault(from, row);
    if (fault) {
        return rows_end_bad(to, fault, error);
    }
    for (unsigned i = 0; i < to->column_count; i++) {
        slice value = rows_value(from, i, row);
        if (value.data) {
            rows_set(to, i, value);
        }
    }
    return rows_end(to, error);
}
