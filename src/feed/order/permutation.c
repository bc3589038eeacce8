#include "feed/order/permutation.h"

/* A round mixes little when rows and columns are few, so small sizes get more rounds. */
#define SMALL_SIZE 256
#define MEDIUM_SIZE 16384
#define SIDE_MIN 4

#define SIDE_BY_SIDE 64

void permutation_init(permutation *p, uint64_t size, uint64_t seed)
{
    p->size = size;
    p->columns = MAX(1U << (64 - __builtin_clzll(size | 1)) / 2, SIDE_MIN);
    p->rows = (uint32_t)MAX(divide_up(size, p->columns), SIDE_MIN);
    p->rounds = size < SMALL_SIZE ? PERMUTATION_KEYS : size < MEDIUM_SIZE ? 12 : 8;
    for (uint64_t i = 0; i < PERMUTATION_KEYS; i++) {
        p->keys[i] = mix64(mix64(seed) + i);
    }
}

/* The hash works on 16 bits, which every vector unit multiplies natively. `value` is at most
 * `last`, and so is the result. */
static inline uint16_t add_hash(uint16_t value, uint16_t other, uint64_t key, uint16_t last)
{
    uint16_t hash = (uint16_t)((other ^ (uint16_t)key) * 0x88b5U);
    hash = (uint16_t)(((hash ^ (hash >> 7)) + (uint16_t)(key >> 16)) * 0xdb2dU);
    hash = (uint16_t)(((hash ^ (hash >> 9)) + (uint16_t)(key >> 32)) * 0x9e37U);
    uint16_t span = (uint16_t)MIN(last + 1, UINT16_MAX);
    uint16_t step = (uint16_t)((uint32_t)hash * span >> 16);
    uint16_t wrapped = step > (uint16_t)(last - value) ? (uint16_t)(last + 1) : 0;
    return (uint16_t)(value + step - wrapped);
}

/* One pass through the network, for up to `width` indices side by side. Callers give a constant
 * width, so that the compiler turns the loops into vector instructions. */
static inline __attribute__((always_inline)) void scramble(const permutation *p, uint64_t *indices,
                                                           size_t count, size_t width)
{
    uint16_t rows[SIDE_BY_SIDE] = {0};
    uint16_t columns[SIDE_BY_SIDE] = {0};
    uint16_t last_row = (uint16_t)(p->rows - 1);
    uint16_t last_column = (uint16_t)(p->columns - 1);
    int column_bits = __builtin_ctz(p->columns);
    for (size_t i = 0; i < count; i++) {
        rows[i] = (uint16_t)(indices[i] >> column_bits);
        columns[i] = (uint16_t)(indices[i] & last_column);
    }
    for (unsigned round = 0; round < p->rounds; round += 2) {
        for (size_t i = 0; i < width; i++) {
            columns[i] = add_hash(columns[i], rows[i], p->keys[round], last_column);
            rows[i] = add_hash(rows[i], columns[i], p->keys[round + 1], last_row);
        }
    }
    for (size_t i = 0; i < count; i++) {
        indices[i] = (uint64_t)rows[i] << column_bits | columns[i];
    }
}

/* The same network for a size past 32 bits, whose sides do not fit that hash. */
static uint64_t scramble_wide(const permutation *p, uint64_t index)
{
    uint64_t row = index >> __builtin_ctz(p->columns);
    uint64_t column = index & (p->columns - 1);
    for (unsigned round = 0; round < p->rounds; round += 2) {
        column = (column + mix64(row ^ p->keys[round])) & (p->columns - 1);
        row += (mix64(column ^ p->keys[round + 1]) >> 32) * p->rows >> 32;
        row -= row >= p->rows ? p->rows : 0;
    }
    return row * p->columns + column;
}

uint64_t permutation_at(const permutation *p, uint64_t index)
{
    if (p->rounds == 0) {
        return index;
    }
    do {
        if (p->size > UINT32_MAX) {
            index = scramble_wide(p, index);
        } else {
            scramble(p, &index, 1, 1);
        }
    } while (index >= p->size);
    return index;
}

void permutation_apply(const permutation *p, uint64_t *indices, size_t count)
{
    if (p->rounds == 0 || p->size > UINT32_MAX) {
        for (size_t i = 0; i < count; i++) {
            indices[i] = permutation_at(p, indices[i]);
        }
        return;
    }
    for (size_t at = 0; at < count; at += SIDE_BY_SIDE) {
        scramble(p, indices + at, MIN(count - at, SIDE_BY_SIDE), SIDE_BY_SIDE);
    }
    for (size_t i = 0; i < count; i++) {
        indices[i] = indices[i] < p->size ? indices[i] : permutation_at(p, indices[i]);
    }
}
