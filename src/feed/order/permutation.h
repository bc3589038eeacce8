/* A seeded permutation of 0 to size - 1 that takes no memory, and gives any element at once.
 *
 * It is a Feistel network over a grid just large enough for `size`: rounds add a keyed hash of the
 * row to the column, and of the column to the row. Each can be undone, so the whole is a bijection.
 * A result past `size` goes through again. */
#pragma once

#include "base/base.h"

#define PERMUTATION_KEYS 24

typedef struct permutation {
    uint64_t size;
    uint32_t rows;
    uint32_t columns;
    unsigned rounds; /* 0 leaves every index as it is */
    uint64_t keys[PERMUTATION_KEYS];
} permutation;

void permutation_init(permutation *p, uint64_t size, uint64_t seed);
uint64_t permutation_at(const permutation *p, uint64_t index);

static inline permutation permutation_identity(uint64_t size)
{
    return (permutation){size};
}

/* Replaces each index with its element, several times faster than one by one. */
void permutation_apply(const permutation *p, uint64_t *indices, size_t count);
