/* The headers that files of tokens and records start with, which must not become samples. */
#pragma once

#include "feed/formats/npy.h"

typedef struct file_header {
    const char *format;     /* for messages; NULL if the file has no header that is known */
    bool is_foreign;        /* what follows the header is no plain run of numbers */
    uint64_t bytes;         /* of the header */
    unsigned element_bytes; /* 0 if the file's size is not what the header says */
} file_header;

#define MEGATRON_HEADER_MAX_BYTES 34

/* The start of a Megatron .idx. It goes on with each sequence's length in tokens, an int32; then
 * each one's offset in the .bin, an int64; and then lists that reading does not need. */
typedef struct megatron_header {
    const dtype *dtype;
    uint64_t sequences;
    uint64_t bytes;
} megatron_header;

bool megatron_has_magic(slice start);

/* `size` is the index's. */
tw_status megatron_read_header(slice start, uint64_t size, megatron_header *h, tw_error *error);

/* The error for a dtype that the user has given, unless it is the index's. */
tw_status megatron_check_dtype(const megatron_header *h, const dtype *given, tw_error *error);

/* `start` is the first NPY_HEADER_MAX_BYTES of a file of `size` bytes, or all of it. A .npy header
 * is npy_parse's to read. */
file_header header_recognize(slice start, uint64_t size);
