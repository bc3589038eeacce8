/* Where the columns of a Parquet file lie, from its footer.
 *
 * pyarrow tells this too, but ends the process if a column's description is damaged, and makes a
 * Python object for each. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* As _Column in _tables/parquet.py. What the footer leaves out is 0. */
typedef struct column_chunk {
    int64_t rows; /* of its row group */
    int64_t type;
    int64_t values;
    int64_t uncompressed_bytes;
    int64_t stored_bytes;
    int64_t data_offset;
    int64_t dictionary_offset;
    int64_t unencoded_bytes;
    int64_t codec;
    int64_t coded_pages; /* data pages that hold codes of the dictionary */
    int64_t plain_pages; /* and the others */
} column_chunk;

/* Fills in the columns of each row group in turn. False unless there are exactly so many. */
bool footer_read(const void *footer, size_t size, size_t groups, size_t columns,
                 column_chunk *chunks);

/* The decompressed size of a page, from the first 16 bytes of its header. 0 if that is damaged. */
uint32_t page_header_bytes(const void *header, size_t size);
