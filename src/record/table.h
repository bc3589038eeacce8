/* Reads a table in UTF-8, a row at a time, as people and spreadsheets save it: with commas,
 * semicolons or tabs, any line ends, and perhaps a title above the header. It passes over blank
 * rows, lines of comment, a row of totals, and the header where it comes again.
 *
 * Every message starts with the table's name, and a line if there is one. What is wrong with the
 * contents is TW_INVALID. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#include <stdio.h>

#define TABLE_ROW_MAX_BYTES (256 * KIB)
#define TABLE_WIDTH_MAX 4096
#define TABLE_TITLE_ROWS_MAX 50

/* A column that the caller wants. The functions below take its index in the caller's list. */
typedef struct table_column {
    const char *names; /* like "time|timestamp", the best first. Case and punctuation are free */
    bool required;
} table_column;

typedef struct table table;

/* Reads up to the header. `name` and `columns` must outlive the table. The caller closes `file`. */
tw_status table_open(FILE *file, const char *name, const table_column *columns, size_t count,
                     table **opened, tw_error *error);
void table_close(table *t);

/* The column's name as the file has it, or NULL if the file lacks it. */
const char *table_heading(const table *t, size_t column);

/* The first name in the header that is none of the caller's, from `*at` on; or NULL. */
const char *table_other_heading(const table *t, size_t *at);

/* Goes to the next row, and clears `*found` if there is none. */
tw_status table_next(table *t, bool *found, tw_error *error);

/* Where the row starts, from 1. */
uint64_t table_line(const table *t);

/* Whether the file ends in this row, with no line end; and whether it also lacks cells. */
bool table_row_is_unended(const table *t);
bool table_row_is_cut_off(const table *t);

/* Equal for rows whose cells are all equal, in the caller's columns and the others. */
uint64_t table_row_digest(const table *t);

/* Trimmed, terminated and valid until the next row. Empty if the file lacks the column. */
slice table_cell(const table *t, size_t column);

/* NAN for an empty cell, n/a and the like. A unit may stand beside the number if the column's name
 * has it. Whether 1,234 has a fraction follows from the other cells, and is an error if not. */
tw_status table_number(const table *t, size_t column, double *value, tw_error *error);

/* The same for a part of the cell, whose unit the caller has taken off. */
tw_status table_number_in(const table *t, size_t column, slice digits, double *value,
                          tw_error *error);

/* Nanoseconds since 1970, as cell_time reads them. The order of day and month follows from the
 * other cells, and is an error if not. */
#define TABLE_NO_TIME INT64_MIN
tw_status table_time(const table *t, size_t column, int64_t *ns, tw_error *error);

/* Fails with `name, line 7: heading "cell" <problem>`. */
tw_status table_fail(const table *t, size_t column, const char *problem, tw_error *error);
