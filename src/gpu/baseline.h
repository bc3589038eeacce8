/* What the host tells the kernels that decode baseline JPEGs; see baseline.cu for the terms. */
#pragma once

#include "huffman.h"

#define BASELINE_PIECE_BYTES 128
#define BASELINE_TILE_PIECES 128
#define BASELINE_TILE_BYTES (BASELINE_PIECE_BYTES * BASELINE_TILE_PIECES)
#define BASELINE_COLOUR_THREADS 256

/* What a stretch of the scan adds to the count of blocks, and to each component's DC value. */
typedef struct baseline_sums {
    unsigned blocks;
    int dc[3];
    int restarts; /* so `dc` counts from 0 */
} baseline_sums;

typedef struct baseline_piece {
    unsigned entry;
    unsigned exit;
    baseline_sums sums;
} baseline_piece;

typedef struct baseline_tile {
    baseline_piece pieces[BASELINE_TILE_PIECES];
    baseline_sums sums;

    /* Launches write the last piece's exit to each in turn. The next tile reads the other one, so
     * that what it does is no matter of timing. */
    unsigned exits[2];
} baseline_tile;

typedef struct baseline_tables {
    huffman_table codes[3][2]; /* for each component, DC and AC */
    unsigned short quantisers[3][64];
} baseline_tables;

/* The columns or the rows of an image. */
typedef struct baseline_axis {
    int pixels;
    int sampling; /* the luma blocks of an MCU: 1, or 2 if chroma is halved */
    int mcus;

    /* The part that is decoded. */
    int first_pixel;
    int pixel_count;
    int first_mcu;
    int mcu_count;
} baseline_axis;

typedef struct baseline_job {
    baseline_tables tables;
    baseline_axis x;
    baseline_axis y;
    int components; /* 1 or 3 */
    unsigned scan_bits;
    unsigned intervals;
    unsigned interval_mcus; /* 0 without restart markers */
    unsigned pitch;         /* of `target`; it has room for a multiple of four pixels */

    /* Addresses, each a multiple of 16. */
    unsigned long long scan;          /* without stuffing and markers */
    unsigned long long interval_ends; /* in bits, an unsigned each */
    unsigned long long tiles;
    unsigned long long planes;  /* the samples of the MCUs that are decoded: Y, Cb and Cr */
    unsigned long long target;  /* RGB */
    unsigned long long refused; /* an int, which becomes 1 if `target` is not to be trusted */
} baseline_job;
