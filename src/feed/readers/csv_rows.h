/* Cuts a stream of CSV into rows and cells, with libcsv. It passes over rows that are blank. */
#pragma once

#include "base/csv_feed.h"
#include "feed/readers/byte_stream.h"

/* How a file is written. */
typedef struct csv_dialect {
    char delimiter;
    bool trims;  /* spaces around a cell that has no quotes are no part of it */
    bool is_raw; /* quotes are text like any other */
} csv_dialect;

/* Zeros may be closed too. */
typedef struct csv_rows {
    struct csv_parser parser;
    uint64_t lines; /* that have been taken */
    bool after_return;

    /* Where the first row with each of these starts, or 0. */
    uint64_t escape_line; /* a backslash before a quote, within quotes */
    uint64_t stray_line;  /* a quote that leaves in doubt where a cell ends */

    /* The latest row. */
    uint64_t line; /* where it starts, from 1 */
    buffer text;   /* its cells, each terminated */
    buffer ends;   /* where each one's terminator is, a size_t */
    size_t filled; /* its cells up to the last that is not empty */
    bool is_whole;
} csv_rows;

void csv_rows_open(csv_rows *r, csv_dialect dialect);
void csv_rows_close(csv_rows *r);

/* Takes the next row off a stream. At the end, `filled` is 0. */
tw_status csv_rows_next(csv_rows *r, byte_stream *s, tw_error *error);

/* The same, but a stray quote is an error, as it may have joined rows or cut one. */
tw_status csv_rows_next_sound(csv_rows *r, byte_stream *s, tw_error *error);

static inline size_t csv_rows_width(const csv_rows *r)
{
    return BUFFER_COUNT(r->ends, size_t);
}

/* Past the row's width it is empty. */
static inline slice csv_rows_cell(const csv_rows *r, size_t column)
{
    if (column >= csv_rows_width(r)) {
        return slice_of("");
    }
    const size_t *ends = BUFFER_ITEMS(r->ends, size_t);
    size_t start = column > 0 ? ends[column - 1] + 1 : 0;
    return (slice){r->text.data + start, ends[column] - start};
}

/* Finds the dialect from the start of a stream, and takes what comes before the header: a byte
 * order mark, a title, comments. Then `r` is open, and its row is the header. The caller chooses
 * the dialect's `is_raw`. */
tw_status csv_rows_begin(csv_rows *r, byte_stream *s, csv_dialect *dialect, tw_error *error);
