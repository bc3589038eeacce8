/* What the gather kernel and its callers share. It includes nothing, as NVRTC has no C library. */
#pragma once

#define PIECE_SUM 1U   /* compute the piece's share of a CRC32C, as base/crc32c.h describes */
#define PIECE_FIRST 2U /* it starts the range that is summed */

/* One run of bytes to copy, to sum, or both. Neither address needs any alignment. */
typedef struct piece {
    unsigned long long source;
    unsigned long long target; /* 0 to copy nothing */
    unsigned size;
    unsigned after; /* the bytes of the summed range that follow */
    unsigned flags;
    unsigned range; /* the caller's own */
} piece;

#define GATHER_WARP 32
#define GATHER_BLOCK_THREADS 256

/* A warp takes one piece at a time, so long ranges are cut to this size to spread them. */
#define GATHER_PIECE_BYTES 16384

/* Each entry multiplies a CRC register, or one byte of it, by a power of x. */
typedef struct gather_tables {
    unsigned by_word[4][256];        /* past 4 bytes */
    unsigned by_row[4][256];         /* past 4 bytes and the other 31 lanes' vectors */
    unsigned vectors[GATHER_WARP];   /* past i vectors of 16 bytes */
    unsigned doublings[GATHER_WARP]; /* past 2^i bytes */
} gather_tables;
