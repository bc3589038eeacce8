/* Rows in memory, as more fields of a table's. */
#pragma once

#include "feed/readers/rows.h"
#include "feed/readers/schema.h"

/* Starts as zeros. */
typedef struct joined_table {
    schema schema;
    rows *values;

    /* For each row of the table, its row in `values` plus 1; or 0. If this is NULL, `values` has a
     * row for each of the table's files. */
    uint32_t *matches;
} joined_table;

/* Describes the next column of `values`. A label that is text gets the classes that the column has,
 * in name order. */
tw_status joined_add_field(joined_table *j, field f, tw_error *error);

/* Frees `j` itself too. */
void joined_free(joined_table *j);
