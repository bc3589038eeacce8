/* Runs the gather kernel. */
#pragma once

#include "gpu/gpu.h"
#include "gpu/piece.h"

/* The zeros suit work beside training, which is to be disturbed as little as possible. */
typedef struct gather_manner {
    /* Pieces that follow each other at both ends form a run. Runs of this size or more go by the
     * copy engine, which is faster over the link, and are summed where they land. 0 for none. */
    uint64_t run_min_bytes;
    bool fills_gpu; /* the kernel may use every multiprocessor */
    bool spins;     /* waiting takes a core, and so ends without delay */
} gather_manner;

/* For one thread. Start it as {.gpu = g}. */
typedef struct gatherer {
    const gpu *gpu;
    gather_manner manner;
    void *stream;
    shared_memory list; /* the pieces of one launch, then their sums */
    unsigned running;   /* those pieces, until they are waited for */
    bool is_copying;    /* the copy engine has runs that are not waited for */
} gatherer;

#define GATHER_LAUNCH_PIECES 8192
#define GATHER_LIST_BYTES (GATHER_LAUNCH_PIECES * (sizeof(piece) + sizeof(uint32_t)))

/* Copies the pieces, and XORs each one's sum into `totals` at its `range`. That is done once
 * gather_finish returns, which must be before the next start. It may overwrite `pieces`. */
tw_status gather_start(gatherer *g, piece *pieces, size_t count, uint32_t *totals, tw_error *error);
tw_status gather_finish(gatherer *g, uint32_t *totals, tw_error *error);

void gather_close(gatherer *g);
