/* Runs the gather kernel. */
#pragma once

#include "gpu/gpu.h"
#include "gpu/piece.h"

/* For one thread. Start it as {.gpu = g}. */
typedef struct gatherer {
    const gpu *gpu;

    /* Without these, it disturbs the training beside it as little as it can. */
    bool fills_gpu; /* the kernel may use every multiprocessor */
    bool spins;     /* waiting takes a core, and so ends without delay */

    void *stream;
    shared_memory list; /* the pieces of one launch, then their sums */
    unsigned running;   /* those pieces, until they are waited for */
} gatherer;

#define GATHER_LAUNCH_PIECES 8192
#define GATHER_LIST_BYTES (GATHER_LAUNCH_PIECES * (sizeof(piece) + sizeof(uint32_t)))

/* Copies the pieces, and XORs each one's sum into `totals` at its `range`. That is done once
 * gather_finish returns, which must be before the next start. */
tw_status gather_start(gatherer *g, const piece *pieces, size_t count, uint32_t *totals,
                       tw_error *error);
tw_status gather_finish(gatherer *g, uint32_t *totals, tw_error *error);

void gather_close(gatherer *g);
