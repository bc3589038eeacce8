#include "base/dtype.h"

#include <strings.h>

static const dtype dtypes[] = {
    {"bool", 'b', 1},     {"uint8", 'u', 1},     {"int8", 'i', 1},        {"uint16", 'u', 2},
    {"int16", 'i', 2},    {"uint32", 'u', 4},    {"int32", 'i', 4},       {"uint64", 'u', 8},
    {"int64", 'i', 8},    {"float16", 'f', 2},   {"float32", 'f', 4},     {"float64", 'f', 8},
    {"bfloat16", 'B', 2}, {"complex64", 'c', 8}, {"complex128", 'c', 16},
};

const dtype *dtype_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (strcasecmp(name, dtypes[i].name) == 0) {
            return &dtypes[i];
        }
    }
    return NULL;
}

const dtype *dtype_of(char kind, uint64_t bytes)
{
    for (size_t i = 0; i < COUNT_OF(dtypes); i++) {
        if (dtypes[i].kind == kind && dtypes[i].bytes == bytes) {
            return &dtypes[i];
        }
    }
    return NULL;
}
