/* A chunk: some consecutive rows of a row group, decoded, in host memory.
 *
 * A format builds one a row at a time. It gives each column its value, or none, and ends the row:
 *
 *     rows_set(r, 0, text);
 *     TRY(rows_end(r, error));
 *
 * A number is its little-endian bytes, and a list its elements back to back. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <stdatomic.h>

/* A format ends a chunk once it is about this large. */
#define ROWS_USUAL_BYTES MIB

#define VALUE_NULL UINT64_MAX

typedef struct value_span {
    uint64_t start;
    uint64_t size; /* or VALUE_NULL, and then `start` is 0, or 1 more than a place in `partials` */
} value_span;

typedef struct row_column {
    buffer spans;         /* a value_span for each row */
    buffer data;          /* what they point into, unless `borrowed` is set */
    const char *borrowed; /* memory that lasts until the chunk's `release` */
    buffer partials;      /* slices, each as tw_value's `partial` */
} row_column;

typedef struct rows {
    atomic_uint references;
    uint32_t count;
    unsigned column_count;
    row_column *columns;
    buffer faults; /* of rows that have no values: a uint32_t, then a terminated message */

    void (*release)(void *owner);
    void *owner;
    uint64_t borrowed_bytes;
} rows;

/* It has one reference. NULL if memory runs out. */
rows *rows_new(unsigned columns);
rows *rows_retain(rows *r);
void rows_release(rows *r);

/* The memory that it holds. */
uint64_t rows_bytes(const rows *r);

/* Gives the current row a value in this column. It replaces one that was given before. */
void rows_set(rows *r, unsigned column, slice value);

/* The same for a value that the format has appended to the column's `data`, from `start` on. */
void rows_set_tail(rows *r, unsigned column, size_t start);

/* Ends the current row. Columns that were given no value are null. */
tw_status rows_end(rows *r, tw_error *error);

/* Ends it as a bad row, such as a line that is no JSON. The reader of the row gets the message
 * after the file's address and the row's number, as an error or as a counted skip. */
tw_status rows_end_bad(rows *r, const char *message, tw_error *error);

/* The message of a bad row, or NULL. */
const char *rows_fault(const rows *r, uint32_t row);

/* Appends a copy of another chunk's row. */
tw_status rows_copy(rows *to, const rows *from, uint32_t row, tw_error *error);

/* Of numbers that count as null because some of them are; else it is empty. */
slice rows_partial(const rows *r, unsigned column, uint32_t row);

/* Its `data` is NULL for a null. */
static inline slice rows_value(const rows *r, unsigned column, uint32_t row)
{
    const row_column *c = &r->columns[column];
    value_span v = BUFFER_ITEMS(c->spans, value_span)[row];
    if (v.size == VALUE_NULL || v.size == 0) {
        return (slice){v.size == 0 ? "" : NULL, 0};
    }
    return (slice){(c->borrowed ? c->borrowed : c->data.data) + v.start, v.size};
}
