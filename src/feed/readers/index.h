/* What a format finds in one file, for the manifest: its fields, and where its rows lie.
 *
 * A file is either *addressable*, and has a *cell* for each field of each row, or it has *row
 * groups*. A dataset's files must all be of one sort.
 *
 *     addressable:  index_add_cell or index_add_number for each field, then index_end_row
 *     row groups:   index_add_group for each group, and each field's `bytes`
 *
 * Fields are added to `schema` with schema_add, at any time. Rows that have ended lack the new one.
 */
#pragma once

#include "feed/readers/schema.h"

#define CELL_ABSENT UINT32_MAX

/* Where a value lies in its file. An inline one is in `offset`. */
typedef struct __attribute__((packed)) cell {
    uint64_t offset;
    uint32_t size; /* or CELL_ABSENT */
} cell;

static inline bool cell_fits(cell c, uint64_t file_bytes)
{
    return c.size == CELL_ABSENT || (c.offset <= file_bytes && c.size <= file_bytes - c.offset);
}

typedef struct group_entry {
    tw_row_group group;
    uint64_t notes; /* where they start */
    uint64_t notes_size;
} group_entry;

/* Starts as zeros. */
typedef struct file_index {
    schema schema;
    uint64_t rows;
    buffer groups; /* a group_entry each */
    buffer notes;
    buffer cells;    /* a buffer of cells for each field */
    buffer keys;     /* the rows' names, back to back */
    buffer key_ends; /* a uint64_t for each row, if they have names */
    buffer warning;  /* what the user should know of this file, such as what was left out */
} file_index;

/* Gives the current row a value. One of 4 GiB or more is an error. */
tw_status index_add_cell(file_index *x, unsigned field_number, uint64_t offset, uint64_t size,
                         tw_error *error);

/* The same for a field that `is_inline`, such as a tar's `cls`, which then costs no read. */
tw_status index_add_number(file_index *x, unsigned field_number, int64_t number, tw_error *error);

/* `key` is the row's name, such as a tar member's stem. It is empty for all rows or for none. */
tw_status index_end_row(file_index *x, slice key, tw_error *error);

/* A row group is a run of rows at which reading can begin: about a MiB of a plain text file, or all
 * of a compressed one. It may be of any size, as it is read in chunks. The manifest keeps its
 * notes, which are the format's own. */
tw_status index_add_group(file_index *x, tw_row_group group, slice group_notes, tw_error *error);

/* A field's cells. There may be fewer than rows, and the rest are absent. */
const buffer *index_cells(const file_index *x, unsigned field_number);

void index_free(file_index *x);
