/* Cuts a stream of JSON into rows: its lines that are not blank, or the items of the one array that
 * it holds. It does not look at what a row is. */
#pragma once

#include "feed/readers/byte_stream.h"

/* Start it with an open stream. */
typedef struct json_rows {
    byte_stream stream;
    bool is_array;
    bool is_closed; /* the array's ']' has been taken */

    /* Of the latest row. Lines count from 1, and not at all in an array. */
    uint64_t line;
    uint64_t line_position;
} json_rows;

/* At the start of a file: sets `is_array`, and goes past its '['. */
tw_status json_rows_begin(json_rows *r, tw_error *error);

/* The row's `data` is NULL at the end. It stays in place until the next call. */
tw_status json_rows_next(json_rows *r, slice *row, tw_error *error);

/* Puts the latest row's line before the message, if it has one. */
void json_rows_blame(const json_rows *r, tw_error *error);
