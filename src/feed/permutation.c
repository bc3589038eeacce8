#include "feed/permutation.h"

/* A round mixes little when rows and columns are few, so small sizes get more rounds. */
#define SMALL_SIZE 256
#define MEDIUM_SIZE 16384
#define SIDE_MIN 4

#define SIDE_BY_SIDE 32

void permutation_init(permutation *p, uint32_t size, uint64_t seed)
{
    p->size = size;
    p->columns = MAX(1U << (32 - __builtin_clz(size | 1)) / 2, SIDE_MIN);
    p->rows = (uint32_t)MAX(divide_up(size, p->columns), SIDE_MIN);
    p->rounds = size < SMALL_SIZE ? PERMUTATION_KEYS : size < MEDIUM_SIZE ? 12 : 6;
    for (uint64_t i = 0; i < PERMUTATION_KEYS; i++) {
        p->keys[i] = mix64(mix64(seed) + i);
    }
}

static uint32_t add_hash(uint32_t value, uint32_t other, uint64_t key, uint32_t modulus)
{
    uint64_t hash = (other + key) * 0x9e3779b97f4a7c15U;
    hash = (hash ^ (hash >> 32)) * 0xbf58476d1ce4e5b9U;
    value += (uint32_t)((hash >> 32) * modulus >> 32);
    return value >= modulus ? value - modulus : value;
}

/* One pass through the network. Each round waits for the one before, so several indices go through
 * side by side. The grid has no more cells than 32 bits can number. */
static inline void scramble(const permutation *p, uint32_t *indices, size_t count)
{
    uint32_t rows[SIDE_BY_SIDE];
    uint32_t columns[SIDE_BY_SIDE];
    for (size_t i = 0; i < count; i++) {
        rows[i] = indices[i] >> __builtin_ctz(p->columns);
        columns[i] = indices[i] & (p->columns - 1);
    }
    for (unsigned round = 0; round < p->rounds; round += 2) {
        for (size_t i = 0; i < count; i++) {
            columns[i] = add_hash(columns[i], rows[i], p->keys[round], p->columns);
        }
        for (size_t i = 0; i < count; i++) {
            rows[i] = add_hash(rows[i], columns[i], p->keys[round + 1], p->rows);
        }
    }
    for (size_t i = 0; i < count; i++) {
        indices[i] = rows[i] * p->columns + columns[i];
    }
}

uint32_t permutation_at(const permutation *p, uint32_t index)
{
    do {
        scramble(p, &index, 1);
    } while (index >= p->size);
    return index;
}

void permutation_apply(const permutation *p, uint32_t *indices, size_t count)
{
    for (size_t at = 0; at < count; at += SIDE_BY_SIDE) {
        scramble(p, indices + at, MIN(count - at, SIDE_BY_SIDE));
    }
    for (size_t i = 0; i < count; i++) {
        indices[i] = indices[i] < p->size ? indices[i] : permutation_at(p, indices[i]);
    }
}
