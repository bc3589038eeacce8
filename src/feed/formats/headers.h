/* The headers that files of tokens and records start with, which must not become samples. */
#pragma once

#include "feed/formats/npy.h"

typedef struct file_header {
    const char *format;     /* for messages; NULL if the file has no header that is known */
    bool is_foreign;        /* what follows the header is no plain run of numbers */
    uint64_t bytes;         /* of the header */
    unsigned element_bytes; /* 0 if the file's size is not what the header says */
} file_header;

/* `start` is the first NPY_HEADER_MAX_BYTES of a file of `size` bytes, or all of it. A .npy header
 * is npy_parse's to read. */
file_header header_recognize(slice start, uint64_t size);
