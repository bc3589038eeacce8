/* The types that safetensors files and PyTorch have in common. */
#pragma once

#include "base/base.h"

typedef struct tensor_type {
    const char *name; /* PyTorch's, and NumPy's */
    const char *code; /* in a header */
    uint8_t bytes;
    uint8_t packed; /* how many of the header's values one element holds, in the last dimension */
} tensor_type;

/* NULL if there is no such type. */
const tensor_type *tensor_type_named(const char *name);
const tensor_type *tensor_type_coded(const char *code);

/* False if a length is negative, or those that are not 0 multiply past what an int64_t holds. */
bool shape_bytes(const int64_t *shape, uint32_t rank, uint64_t element_bytes, uint64_t *bytes);
