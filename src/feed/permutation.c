#include "feed/permutation.h"

/* A round mixes little when rows and columns are few, so small sizes get more rounds. */
#define SMALL_SIZE 65536
#define LARGE_ROUNDS 6
#define SIDE_MIN 4

void permutation_init(permutation *p, uint32_t size, uint64_t seed)
{
    p->size = size;
    p->columns = MAX(1U << (32 - __builtin_clz(size | 1)) / 2, SIDE_MIN);
    p->rows = (uint32_t)MAX(divide_up(size, p->columns), SIDE_MIN);
    p->rounds = size < SMALL_SIZE ? PERMUTATION_KEYS : LARGE_ROUNDS;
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

uint32_t permutation_at(const permutation *p, uint32_t index)
{
    uint32_t row = index >> __builtin_ctz(p->columns);
    uint32_t column = index & (p->columns - 1);
    for (;;) {
        for (unsigned i = 0; i < p->rounds; i += 2) {
            column = add_hash(column, row, p->keys[i], p->columns);
            row = add_hash(row, column, p->keys[i + 1], p->rows);
        }
        uint64_t result = (uint64_t)row * p->columns + column;
        if (result < p->size) {
            return (uint32_t)result;
        }
    }
}
