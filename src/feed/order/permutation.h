/* A seeded permutation of 0 to size - 1 that takes no memory, and gives any element at once.
 *
 * It is a Feistel network over a grid just large enough for `size`: rounds add a keyed hash of the
 * row to the column, and of the column to the row. Each can be undone, so the whole is a bijection.
 * A result past `size` goes through again.
 *
 * A *stratified* permutation cuts the elements into *strata*, which are runs of about equal length.
 * A *sweep* takes one element from each stratum, and the permutation is one sweep after another.
 * The network picks the element within its stratum. So any stretch of the permutation is spread
 * evenly over all elements, where that of a plain one has clusters and gaps. */
#pragma once

#include "base/base.h"

#define PERMUTATION_KEYS 24

typedef struct permutation {
    uint64_t size;
    uint64_t sweeps; /* whole ones; this is the size that the network permutes */
    uint32_t strata;
    bool varies_sweeps;
    uint32_t rows;
    uint32_t columns;
    unsigned rounds; /* 0 leaves every index as it is */
    uint64_t keys[PERMUTATION_KEYS];
} permutation;

void permutation_init(permutation *p, uint64_t size, uint64_t seed);

/* All sweeps visit the strata in one order, so that no `strata` elements in a row share a stratum.
 * With `varies_sweeps`, each has an order of its own. Too few elements get a plain permutation. */
void permutation_init_stratified(permutation *p, uint64_t size, uint64_t seed, uint32_t strata,
                                 bool varies_sweeps);

uint64_t permutation_at(const permutation *p, uint64_t index);

static inline permutation permutation_identity(uint64_t size)
{
    return (permutation){size, size, 1};
}

/* Replaces each index with its element, several times faster than one by one. */
void permutation_apply(const permutation *p, uint64_t *indices, size_t count);
