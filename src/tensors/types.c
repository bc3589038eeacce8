#include "tensors/types.h"

static const tensor_type types[] = {
    {"bfloat16", "BF16", 2, 1},
    {"float32", "F32", 4, 1},
    {"float16", "F16", 2, 1},
    {"float64", "F64", 8, 1},
    {"bool", "BOOL", 1, 1},
    {"uint8", "U8", 1, 1},
    {"uint16", "U16", 2, 1},
    {"uint32", "U32", 4, 1},
    {"uint64", "U64", 8, 1},
    {"int8", "I8", 1, 1},
    {"int16", "I16", 2, 1},
    {"int32", "I32", 4, 1},
    {"int64", "I64", 8, 1},
    {"complex64", "C64", 8, 1},
    {"float8_e4m3fn", "F8_E4M3", 1, 1},
    {"float8_e4m3fnuz", "F8_E4M3FNUZ", 1, 1},
    {"float8_e5m2", "F8_E5M2", 1, 1},
    {"float8_e5m2fnuz", "F8_E5M2FNUZ", 1, 1},
    {"float8_e8m0fnu", "F8_E8M0", 1, 1},
    {"float4_e2m1fn_x2", "F4", 1, 2},
};

const tensor_type *tensor_type_named(const char *name)
{
    for (const tensor_type *t = types; t < types + COUNT_OF(types); t++) {
        if (strcmp(name, t->name) == 0) {
            return t;
        }
    }
    return NULL;
}

const tensor_type *tensor_type_coded(const char *code)
{
    for (const tensor_type *t = types; t < types + COUNT_OF(types); t++) {
        if (strcmp(code, t->code) == 0) {
            return t;
        }
    }
    return NULL;
}

bool shape_bytes(const int64_t *shape, uint32_t rank, uint64_t element_bytes, uint64_t *bytes)
{
    int64_t product = (int64_t)element_bytes;
    bool empty = false;
    for (uint32_t i = 0; i < rank; i++) {
        empty |= shape[i] == 0;
        if (shape[i] < 0 || __builtin_mul_overflow(product, MAX(shape[i], 1), &product)) {
            return false;
        }
    }
    *bytes = empty ? 0 : (uint64_t)product;
    return true;
}
