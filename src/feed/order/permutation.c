#include "feed/order/permutation.h"

#include "base/avx2.h"

/* A round mixes little when rows and columns are few, so small sizes get more rounds. */
#define SMALL_SIZE 256
#define MEDIUM_SIZE 16384
#define SIDE_MIN 4

#define SIDE_BY_SIDE 64

void permutation_init(permutation *p, uint64_t size, uint64_t seed)
{
    p->size = p->sweeps = size;
    p->strata = 1;
    p->varies_sweeps = false;
    p->columns = MAX(1U << (64 - __builtin_clzll(size | 1)) / 2, SIDE_MIN);
    p->rows = (uint32_t)MAX(divide_up(size, p->columns), SIDE_MIN);
    p->rounds = size < SMALL_SIZE ? PERMUTATION_KEYS : size < MEDIUM_SIZE ? 12 : 8;
    for (uint64_t i = 0; i < PERMUTATION_KEYS; i++) {
        p->keys[i] = mix64(mix64(seed) + i);
    }
}

void permutation_init_stratified(permutation *p, uint64_t size, uint64_t seed, uint32_t strata,
                                 bool varies_sweeps)
{
    strata = strata > 0 && size / strata >= 2 ? strata : 1;
    permutation_init(p, size / strata, seed);
    p->size = size;
    p->strata = strata;
    p->varies_sweeps = varies_sweeps;
}

/* ---- The network ---- */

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

/* One pass through the network, for `width` indices side by side. Callers give a constant width,
 * so that the compiler turns the loops into vector instructions. */
static inline __attribute__((always_inline)) void scramble(const permutation *p, uint64_t *indices,
                                                           size_t width)
{
    uint16_t rows[SIDE_BY_SIDE];
    uint16_t columns[SIDE_BY_SIDE];
    uint16_t last_row = (uint16_t)(p->rows - 1);
    uint16_t last_column = (uint16_t)(p->columns - 1);
    int column_bits = __builtin_ctz(p->columns);
    for (size_t i = 0; i < width; i++) {
        rows[i] = (uint16_t)(indices[i] >> column_bits);
        columns[i] = (uint16_t)(indices[i] & last_column);
    }
    for (unsigned round = 0; round < p->rounds; round += 2) {
        for (size_t i = 0; i < width; i++) {
            columns[i] = add_hash(columns[i], rows[i], p->keys[round], last_column);
            rows[i] = add_hash(rows[i], columns[i], p->keys[round + 1], last_row);
        }
    }
    for (size_t i = 0; i < width; i++) {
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

static uint64_t network_at(const permutation *p, uint64_t index)
{
    if (p->rounds == 0) {
        return index;
    }
    do {
        if (p->sweeps > UINT32_MAX) {
            index = scramble_wide(p, index);
        } else {
            scramble(p, &index, 1);
        }
    } while (index >= p->sweeps);
    return index;
}

static void scramble_many(const permutation *p, uint64_t *indices)
{
    scramble(p, indices, SIDE_BY_SIDE);
}

FOR_AVX2 static void scramble_many_avx2(const permutation *p, uint64_t *indices)
{
    scramble(p, indices, SIDE_BY_SIDE);
}

static void network_apply(const permutation *p, uint64_t *indices, size_t count)
{
    if (p->rounds == 0 || p->sweeps > UINT32_MAX) {
        for (size_t i = 0; i < count; i++) {
            indices[i] = network_at(p, indices[i]);
        }
        return;
    }
    size_t whole = align_down(count, SIDE_BY_SIDE);
    __typeof__(scramble_many) *scramble_whole = HAS_AVX2() ? scramble_many_avx2 : scramble_many;
    for (size_t at = 0; at < whole; at += SIDE_BY_SIDE) {
        scramble_whole(p, indices + at);
    }
    if (whole < count) {
        uint64_t rest[SIDE_BY_SIDE] = {0};
        memcpy(rest, indices + whole, (count - whole) * sizeof *rest);
        scramble_many(p, rest);
        memcpy(indices + whole, rest, (count - whole) * sizeof *rest);
    }
    for (size_t i = 0; i < count; i++) {
        if (indices[i] >= p->sweeps) {
            indices[i] = network_at(p, indices[i]);
        }
    }
}

/* ---- Strata ---- */

/* A permutation of a few elements that needs no setting up. Each step can be undone. */
static uint32_t shuffle_few(uint32_t index, uint32_t size, uint64_t key)
{
    int bits = 32 - __builtin_clz((size - 1) | 1);
    uint32_t mask = UINT32_MAX >> (32 - bits);
    do {
        for (int shift = 0; shift < 32; shift += 8) {
            index = (index + (uint32_t)(key >> shift)) * ((uint32_t)(key >> (shift + 31)) | 1);
            index &= mask;
            index ^= index >> (bits + 1) / 2;
        }
    } while (index >= size);
    return index;
}

/* The longer strata lie evenly among the others. A last, short sweep takes their last elements. */
static uint64_t in_last_sweep(const permutation *p, uint32_t step)
{
    uint64_t longer = p->size - p->sweeps * p->strata;
    uint64_t which = shuffle_few(step, (uint32_t)longer, p->keys[2]);
    return divide_up((which + 1) * p->strata, longer) * p->sweeps + which;
}

/* Returns where the stratum of a whole sweep's step starts, and turns the sweep's number into what
 * the network permutes. That is offset, so that each stratum has an order of its own. */
static uint64_t find_stratum(const permutation *p, uint64_t *sweep, uint32_t step)
{
    uint64_t key = mix64(p->keys[0] + (p->varies_sweeps ? *sweep : 0));
    uint64_t stratum = shuffle_few(step, p->strata, key);
    *sweep = (*sweep + (mix64(p->keys[1] + stratum) >> 1)) % p->sweeps;
    return stratum * p->sweeps + stratum * (p->size - p->sweeps * p->strata) / p->strata;
}

uint64_t permutation_at(const permutation *p, uint64_t index)
{
    if (p->strata <= 1) {
        return network_at(p, index);
    }
    uint64_t sweep = index / p->strata;
    uint32_t step = (uint32_t)(index % p->strata);
    if (sweep == p->sweeps) {
        return in_last_sweep(p, step);
    }
    uint64_t start = find_stratum(p, &sweep, step);
    return start + network_at(p, sweep);
}

static void apply_in_strata(const permutation *p, uint64_t *indices, size_t count)
{
    uint64_t within[SIDE_BY_SIDE];
    bool is_last[SIDE_BY_SIDE];
    for (size_t i = 0; i < count; i++) {
        uint32_t step = (uint32_t)(indices[i] % p->strata);
        within[i] = indices[i] / p->strata;
        is_last[i] = within[i] == p->sweeps;
        indices[i] = is_last[i] ? in_last_sweep(p, step) : find_stratum(p, &within[i], step);
        within[i] = is_last[i] ? 0 : within[i];
    }
    network_apply(p, within, count);
    for (size_t i = 0; i < count; i++) {
        indices[i] += is_last[i] ? 0 : within[i];
    }
}

void permutation_apply(const permutation *p, uint64_t *indices, size_t count)
{
    if (p->strata <= 1) {
        network_apply(p, indices, count);
        return;
    }
    for (size_t at = 0; at < count; at += SIDE_BY_SIDE) {
        apply_in_strata(p, indices + at, MIN(count - at, SIDE_BY_SIDE));
    }
}
