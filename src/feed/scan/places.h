/* Where a table's rows lie. */
#pragma once

#include "feed/scan/table.h"

/* The file that holds a row. `near` is NULL, or a guess. */
const file_entry *table_file(const scan_table *t, uint64_t row, const file_entry *near);

/* The number of the row group that holds a row. */
uint64_t table_group(const scan_table *t, uint64_t row);
tw_status table_describe_group(scan_table *t, uint64_t number, group_request *request,
                               tw_error *error);

/* Makes the rows' cells readable. */
tw_status table_prepare(scan_table *t, const uint64_t *numbers, size_t count, tw_error *error);

static inline const int32_t *table_layout(const scan_table *t, const file_entry *e)
{
    return BUFFER_ITEMS(t->layouts, int32_t) + (size_t)e->layout * (schema_count(&t->schema) + 1);
}

static inline const cell *table_cells(const scan_table *t, const file_entry *e, uint64_t row)
{
    const cell *first = (const void *)(t->manifest.body + e->cells);
    return first + (row - e->first_row) * (uint64_t)table_layout(t, e)[0];
}

/* NULL if the row lacks the field. */
static inline const cell *table_cell(const scan_table *t, const file_entry *e, uint64_t row,
                                     unsigned field_number)
{
    int32_t number = table_layout(t, e)[1 + field_number];
    const cell *c = number < 0 ? NULL : table_cells(t, e, row) + number;
    return c && c->size != CELL_ABSENT ? c : NULL;
}

/* As tw_source_key. */
tw_status table_key(scan_table *t, uint64_t row, char key[TW_KEY_BYTES], tw_error *error);

/* After a failure, puts the file's address and the row before the message. Returns `status`. */
tw_status table_blame(scan_table *t, uint64_t row, tw_status status, tw_error *error);
