/* The order of a source's items in each pass over it. It does not depend on the ranks.
 *
 * Items lie in *blocks*, which are read together. A pass permutes the blocks, and cuts that
 * sequence into *windows*. It then permutes the items of each window, so only one window's blocks
 * are needed at a time. One window for all blocks is an exact shuffle.
 *
 * The blocks of a compressed file can only be read one after the other, and form a *chain*. So it
 * is really the chains that are permuted, and several of them take turns to give a block.
 *
 * It is for one thread at a time. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"
#include "feed/order/permutation.h"

#define OPEN_CHAINS_MAX 16

typedef struct pass_blocks {
    uint64_t pass; /* plus 1; 0 until it is made */
    uint64_t *blocks;
    uint64_t *starts; /* the place in the pass at which each of them starts, and the end */
} pass_blocks;

/* One window of one pass. */
typedef struct pass_window {
    uint64_t pass;
    uint32_t first_block; /* in the pass's order */
    uint32_t end_block;
    uint64_t first; /* places in the pass */
    uint64_t end;
    permutation shuffle;
} pass_window;

/* How much is mixed. A saved state holds it. */
typedef struct pass_shape {
    uint32_t window_blocks;
    uint32_t open_chains;
} pass_shape;

/* Start it with the first five fields, passes_open and passes_reset. */
typedef struct passes {
    const uint64_t *block_starts; /* the first item of each block, and the end */
    uint32_t block_count;
    const uint64_t *chain_starts; /* the first block of each chain, and the end */
    uint32_t chain_count;
    bool shuffles;

    pass_shape shape;
    uint64_t seed;
    uint64_t *chains;      /* room for permuting them */
    pass_blocks recent[2]; /* by the pass's lowest bit */
    pass_window window;    /* the latest */
} passes;

tw_status passes_open(passes *p, tw_error *error);
void passes_close(passes *p);

void passes_reset(passes *p, uint64_t seed, pass_shape shape);

static inline uint64_t passes_items(const passes *p)
{
    return p->block_starts[p->block_count];
}

/* What these three give holds until the next call. */
const pass_blocks *passes_blocks(passes *p, uint64_t pass);
const pass_window *passes_window(passes *p, uint64_t pass, uint32_t block);
const pass_window *passes_window_at(passes *p, uint64_t place);

/* The items at `count` places in a row. Places count on from one pass into the next. */
void passes_items_at(passes *p, uint64_t place, size_t count, uint64_t *items);

/* The last of `count` rising numbers that is at most `value`. The first must be. */
static inline size_t find_last_start(const uint64_t *starts, size_t count, uint64_t value)
{
    size_t low = 0;
    while (count - low > 1) {
        *(starts[(low + count) / 2] <= value ? &low : &count) = (low + count) / 2;
    }
    return low;
}
