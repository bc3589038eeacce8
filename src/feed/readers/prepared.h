/* The files that tw_prepare writes. docs/internals/formats.md has their bytes.
 *
 * A file is a header, an index, and the values of its rows back to back, so they are read in
 * place. */
#pragma once

#include "feed/readers/reader.h"

#define PREPARED_EXTENSION "twp"

/* Builds one file. Start it with the schema. */
typedef struct prepared_writer {
    const schema *schema;
    uint64_t rows;
    buffer head; /* the header and the index */
    buffer values;
} prepared_writer;

/* The chunk has a column for each field. `key` may be empty. */
void prepared_add_row(prepared_writer *w, const rows *from, uint32_t row, slice key);

/* The file is then `head`, and `values` after it. One that `is_marker` says that a preparation has
 * not finished, and fails every scan that finds it. */
tw_status prepared_finish(prepared_writer *w, bool is_marker, tw_error *error);

/* It can be used again afterwards. */
void prepared_free(prepared_writer *w);
