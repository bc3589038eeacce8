/* A JPEG's Huffman table, as the kernels and the host look codes up in it. It includes nothing, as
 * NVRTC has no C library. */
#pragma once

#ifdef __CUDACC__
#define HUFFMAN_SHARED static __device__
#else
#define HUFFMAN_SHARED static inline
#endif

#define HUFFMAN_QUICK_BITS 10
#define HUFFMAN_CODE_BITS 16
#define HUFFMAN_LONG_LENGTHS (HUFFMAN_CODE_BITS - HUFFMAN_QUICK_BITS)

/* An entry has a code's length in its low byte, and its symbol above that. This is the entry of
 * bits that start with no code. */
#define HUFFMAN_NO_CODE (HUFFMAN_CODE_BITS + 1)

typedef struct huffman_table {
    unsigned short quick[1 << HUFFMAN_QUICK_BITS]; /* entries, or 0 where a longer code starts */

    /* For each longer length: the first 16 bits that are past its codes, and what turns one of its
     * codes into a place in `symbols`. */
    unsigned ends[HUFFMAN_LONG_LENGTHS];
    int offsets[HUFFMAN_LONG_LENGTHS];
    unsigned char symbols[256];
} huffman_table;

/* The entry of the code with which 16 bits start. */
HUFFMAN_SHARED unsigned huffman_look_up(const huffman_table *table, unsigned bits)
{
    unsigned entry = table->quick[bits >> HUFFMAN_LONG_LENGTHS];
    if (__builtin_expect(entry != 0, 1)) {
        return entry;
    }
    unsigned longer = 0;
    for (int i = 0; i < HUFFMAN_LONG_LENGTHS; i++) {
        longer += bits >= table->ends[i];
    }
    if (longer == HUFFMAN_LONG_LENGTHS) {
        return HUFFMAN_NO_CODE;
    }
    unsigned length = HUFFMAN_QUICK_BITS + 1 + longer;
    int place = (int)(bits >> (HUFFMAN_CODE_BITS - length)) + table->offsets[longer];
    return (unsigned)table->symbols[place] << 8 | length;
}

/* The number that `size` bits after a code stand for. Those that start with 0 are negative. */
HUFFMAN_SHARED int huffman_number(unsigned bits, unsigned size)
{
    unsigned largest = (1U << size) - 1;
    return (int)(bits - (largest & (0U - (2 * bits <= largest))));
}

/* Where each coefficient of a scan lies in a block's rows. */
#define HUFFMAN_ZIGZAG                                                                             \
    {                                                                                              \
        0, 1, 8, 16, 9, 2, 3, 10, 17, 24, 32, 25, 18, 11, 4, 5, 12, 19, 26, 33, 40, 48, 41, 34,    \
            27, 20, 13, 6, 7, 14, 21, 28, 35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37,  \
            44, 51, 58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63                 \
    }
