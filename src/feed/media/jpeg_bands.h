/* Reads one block's part of a progressive scan; see jpeg_progressive.c for the terms. `not_zero`
 * has a bit for each of the block's coefficients, in the scan's order. */
#pragma once

#include "feed/media/jpeg_scan.h"

#include <endian.h>

#define ZEROS_MAX 15

typedef struct band {
    const huffman_table *table;
    unsigned first;
    unsigned last;
    int high_bit; /* 0 in a first scan */
    int low_bit;
} band;

typedef struct bit_reader {
    const uint8_t *next;
    uint64_t bits; /* from the highest down */
    unsigned count;
    unsigned ended_blocks; /* that come next, and have no new coefficients */
} bit_reader;

static const uint8_t zigzag[64] = HUFFMAN_ZIGZAG;

/* Afterwards there are 56 bits at least. */
static inline void refill(bit_reader *r)
{
    uint64_t word = 0;
    memcpy(&word, r->next, sizeof word);
    r->bits |= be64toh(word) >> r->count;
    r->next += (63 - r->count) / 8;
    r->count |= 56;
}

static inline uint64_t take(bit_reader *r, unsigned count)
{
    uint64_t taken = r->bits >> 1 >> (63 - count);
    r->bits <<= count;
    r->count -= count;
    return taken;
}

/* Appends up to 63 bits to `bits`. */
static inline uint64_t take_more(bit_reader *r, uint64_t bits, unsigned count)
{
    if (__builtin_expect(count > 32, 0)) {
        bits = bits << 32 | take(r, 32);
        count -= 32;
        refill(r);
    }
    return bits << count | take(r, count);
}

/* The table's entry. Afterwards there are 39 bits at least. */
static inline unsigned take_code(bit_reader *r, const huffman_table *table)
{
    refill(r);
    unsigned entry = huffman_look_up(table, (unsigned)(r->bits >> 48));
    take(r, entry & 63);
    return entry;
}

static inline unsigned lowest(uint64_t bits)
{
    return (unsigned)__builtin_ctzll(bits);
}

static inline bool read_first(bit_reader *r, const band *b, uint64_t *not_zero, int16_t *block)
{
    if (r->ended_blocks > 0) {
        r->ended_blocks--;
        return true;
    }
    uint64_t found = 0;
    for (unsigned k = b->first; k <= b->last; k++) {
        unsigned entry = take_code(r, b->table);
        unsigned size = entry >> 8 & 15;
        unsigned zeros = entry >> 12;
        k += zeros;
        if (size == 0 && zeros < ZEROS_MAX) {
            r->ended_blocks = (1U << zeros) + (unsigned)take(r, zeros) - 1;
            *not_zero |= found;
            return entry != HUFFMAN_NO_CODE;
        }
        if (k > b->last || size + (unsigned)b->low_bit > 15) {
            return false;
        }
        int value = huffman_number((unsigned)take(r, size), size);
        block[zigzag[k]] = (int16_t)(value * (1 << b->low_bit));
        found |= (uint64_t)(size > 0) << k;
    }
    *not_zero |= found;
    return true;
}

/* The last of `corrections` is for the last of the coefficients in `old`. */
static inline void correct(int16_t *block, uint64_t old, uint64_t corrections, int low_bit)
{
    for (corrections <<= (64 - __builtin_popcountll(old)) & 63; corrections; corrections *= 2) {
        int16_t *c = &block[zigzag[lowest(old)]];
        int step = (int)(corrections >> 63) << low_bit;
        int sign = *c >> 15;
        *c = (int16_t)(*c + ((step ^ sign) - sign));
        old &= old - 1;
    }
}

static inline uint64_t without_lowest(uint64_t bits, unsigned count, bool has_bmi2)
{
#ifdef __x86_64__
    if (has_bmi2) {
        __asm__("pdep %0, %1, %0" : "+r"(bits) : "r"(UINT64_MAX << count));
        return bits;
    }
#endif
    /* Most counts are small, and these steps have no branch. */
    bits &= bits - (count > 0);
    bits &= bits - (count > 1);
    for (unsigned i = 2; i < count; i++) {
        bits &= bits - 1;
    }
    return bits;
}

/* A code says how many zeros stay before the next new coefficient. Its sign follows, and then a
 * correction for each old coefficient that lies among those zeros. */
static inline bool read_refining(bit_reader *r, const band *b, uint64_t *not_zero, int16_t *block,
                                 bool is_wanted, bool has_bmi2)
{
    uint64_t all = (UINT64_MAX << b->first) & (UINT64_MAX >> (63 - b->last));
    uint64_t old = *not_zero & all;
    uint64_t zeros = ~old & all;
    uint64_t found = 0;
    uint64_t corrections = 0;
    unsigned k = b->first;
    while (r->ended_blocks == 0 && k <= b->last) {
        unsigned entry = take_code(r, b->table);
        unsigned size = entry >> 8 & 15;
        unsigned run = entry >> 12;
        if (size == 0 && run < ZEROS_MAX) {
            r->ended_blocks = (1U << run) + (unsigned)take(r, run);
            if (entry == HUFFMAN_NO_CODE) {
                return false;
            }
            break;
        }
        zeros = without_lowest(zeros, run, has_bmi2);
        if (zeros == 0 || size > 1) {
            return false;
        }
        unsigned place = lowest(zeros);
        zeros &= zeros - 1;
        block[zigzag[place]] = (int16_t)((2 * (int)take(r, size) - (int)size) * (1 << b->low_bit));
        found |= (uint64_t)size << place;
        corrections = take_more(r, corrections, place - k - run);
        k = place + 1;
    }
    if (r->ended_blocks > 0) {
        r->ended_blocks--;
        refill(r);
        corrections = take_more(r, corrections, (unsigned)__builtin_popcountll(old >> k));
    }
    if (is_wanted) {
        correct(block, old, corrections, b->low_bit);
    }
    *not_zero |= found;
    return true;
}
