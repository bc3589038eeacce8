/* The types of arrays' elements. */
#pragma once

#include "base/base.h"

typedef struct dtype {
    const char *name; /* NumPy's */
    char kind;        /* NumPy's letter; 'B' for bfloat16, which it lacks */
    uint8_t bytes;
} dtype;

/* NULL if there is no such type. */
const dtype *dtype_named(const char *name);
const dtype *dtype_of(char kind, uint64_t bytes);
