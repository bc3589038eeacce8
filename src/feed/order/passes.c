#include "feed/order/passes.h"

#include "base/invariant.h"

#include <stdlib.h>

tw_status passes_open(passes *p, tw_error *error)
{
    for (pass_blocks *b = p->recent; b < p->recent + COUNT_OF(p->recent); b++) {
        b->blocks = calloc(p->block_count, sizeof *b->blocks);
        b->starts = calloc(p->block_count + (size_t)1, sizeof *b->starts);
        if (!b->blocks || !b->starts) {
            return fail_memory(error);
        }
    }
    p->chains = calloc(p->chain_count, sizeof *p->chains);
    return p->chains ? TW_OK : fail_memory(error);
}

void passes_close(passes *p)
{
    free(p->chains);
    for (pass_blocks *b = p->recent; b < p->recent + COUNT_OF(p->recent); b++) {
        free(b->blocks);
        free(b->starts);
    }
}

void passes_reset(passes *p, uint64_t seed, pass_shape shape)
{
    p->seed = seed;
    p->shape = shape;
    p->recent[0].pass = p->recent[1].pass = 0;
    p->window = (pass_window){0};
}

static uint64_t seed_of(const passes *p, uint64_t pass)
{
    return mix64(p->seed + mix64(pass + 1));
}

static bool is_one_window(const passes *p)
{
    return p->shape.window_blocks >= p->block_count;
}

/* Gives a block of each chain in turn, until all are used up. Returns the end of `blocks`. */
static uint64_t *interleave(const passes *p, uint64_t *chains, size_t count, uint64_t *blocks)
{
    for (uint64_t turn = 0; count > 0; turn++) {
        size_t longer = 0;
        for (size_t i = 0; i < count; i++) {
            uint64_t block = p->chain_starts[chains[i]] + turn;
            *blocks++ = block;
            if (block + 1 < p->chain_starts[chains[i] + 1]) {
                chains[longer++] = chains[i];
            }
        }
        count = longer;
    }
    return blocks;
}

static void shuffle_blocks(passes *p, uint64_t pass, uint64_t *blocks)
{
    permutation shuffle;
    permutation_init(&shuffle, p->chain_count, seed_of(p, pass));
    for (uint32_t i = 0; i < p->chain_count; i++) {
        p->chains[i] = i;
    }
    permutation_apply(&shuffle, p->chains, p->chain_count);
    uint64_t sets = divide_up(p->chain_count, p->shape.open_chains);
    for (uint64_t set = 0; set < sets; set++) {
        uint64_t first = set * p->chain_count / sets;
        blocks =
            interleave(p, p->chains + first, (set + 1) * p->chain_count / sets - first, blocks);
    }
}

const pass_blocks *passes_blocks(passes *p, uint64_t pass)
{
    pass_blocks *b = &p->recent[pass % 2];
    if (b->pass == pass + 1) {
        return b;
    }
    b->pass = pass + 1;
    for (uint32_t i = 0; i < p->block_count; i++) {
        b->blocks[i] = i;
    }
    if (p->shuffles && !is_one_window(p)) {
        shuffle_blocks(p, pass, b->blocks);
    }
    for (uint32_t i = 0; i < p->block_count; i++) {
        const uint64_t *start = &p->block_starts[b->blocks[i]];
        b->starts[i + 1] = b->starts[i] + (start[1] - start[0]);
    }
    return b;
}

/* Windows are made alike, so that the last is not a small and poorly mixed one. */
const pass_window *passes_window(passes *p, uint64_t pass, uint32_t block)
{
    pass_window *w = &p->window;
    if (w->pass == pass && block >= w->first_block && block < w->end_block) {
        return w;
    }
    const pass_blocks *b = passes_blocks(p, pass);
    uint64_t windows = divide_up(p->block_count, p->shape.window_blocks);
    INVARIANT(block < p->block_count && windows > 0);
    uint64_t number = block * windows / p->block_count;
    w->pass = pass;
    w->first_block = (uint32_t)divide_up(number * p->block_count, windows);
    w->end_block = (uint32_t)divide_up((number + 1) * p->block_count, windows);
    w->first = b->starts[w->first_block];
    w->end = b->starts[w->end_block];
    permutation_init(&w->shuffle, MAX(w->end - w->first, 1), mix64(seed_of(p, pass) + number + 1));
    return w;
}

const pass_window *passes_window_at(passes *p, uint64_t place)
{
    uint64_t pass = place / passes_items(p);
    uint64_t within = place % passes_items(p);
    const pass_window *w = &p->window;
    if (w->pass == pass && within >= w->first && within < w->end) {
        return w;
    }
    const uint64_t *starts = passes_blocks(p, pass)->starts;
    return passes_window(p, pass, (uint32_t)find_last_start(starts, p->block_count, within));
}

/* Turns indices into the latest window's blocks, laid end to end, into items. */
static void find_items(passes *p, uint64_t *indices, size_t count)
{
    const pass_window *w = &p->window;
    const pass_blocks *b = passes_blocks(p, w->pass);
    for (size_t i = 0; i < count; i++) {
        uint64_t place = w->first + indices[i];
        size_t at = w->first_block + find_last_start(b->starts + w->first_block,
                                                     w->end_block - w->first_block, place);
        indices[i] = p->block_starts[b->blocks[at]] + (place - b->starts[at]);
    }
}

void passes_items_at(passes *p, uint64_t place, size_t count, uint64_t *items)
{
    for (size_t run = 0; count > 0; count -= run, items += run, place += run) {
        const pass_window *w = passes_window_at(p, place);
        uint64_t within = place - w->pass * passes_items(p);
        run = MIN(count, w->end - within);
        for (size_t i = 0; i < run; i++) {
            items[i] = within - w->first + i;
        }
        if (p->shuffles && run == 1) {
            *items = permutation_at(&w->shuffle, *items);
        } else if (p->shuffles) {
            permutation_apply(&w->shuffle, items, run);
        }
        if (!is_one_window(p)) {
            find_items(p, items, run);
        }
    }
}
