/* Arrays' types and shapes, and the header of NumPy's .npy format, versions 1 to 3. */
#pragma once

#include "base/dtype.h"
#include "base/error.h"

#define NPY_HEADER_MAX_BYTES 4096
#define ARRAY_TEXT_BYTES 256

typedef struct array_type {
    const dtype *dtype;
    uint32_t rank;
    int64_t shape[TW_RANK_MAX + 1];
} array_type;

/* UINT64_MAX if that is past any object's size. */
uint64_t array_bytes(const array_type *t);

bool array_equal(const array_type *a, const array_type *b);

/* As "float32 (3, 4)". */
const char *array_text(const array_type *t, char text[ARRAY_TEXT_BYTES]);

/* The type without its first axis. */
array_type array_row(const array_type *whole);

/* Whether its rows are such samples, or it is one run of their elements. */
bool array_can_cut(const array_type *whole, const array_type *sample);

/* The error for an array that is not of the samples' type. */
tw_status array_fail_other(const array_type *found, const array_type *sample, tw_error *error);

#define npy_fail_size(error)                                                                       \
    fail(error, TW_CORRUPT, "the file's size is not what its .npy header says")

bool npy_has_magic(slice start);

typedef struct npy_header {
    array_type type;
    uint64_t bytes;

    /* Where the header says that the array is not laid out as a tensor is; or 0. */
    size_t big_endian_at;
    size_t fortran_order_at;
} npy_header;

/* Reads the header that a file starts with. */
tw_status npy_read_header(slice start, npy_header *h, tw_error *error);

/* The same for an array that is to be used as it lies. Any other is TW_UNSUPPORTED. */
tw_status npy_parse(slice start, array_type *t, uint64_t *header_bytes, tw_error *error);

/* Turns whole elements from big-endian to little-endian. */
void npy_swap_bytes(const dtype *type, char *elements, uint64_t bytes);

/* Copies an array in Fortran's order to C's. */
void npy_transpose(const array_type *t, const char *from, char *to);
