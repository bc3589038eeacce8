/* Runs the gather kernel and waits for it. */
#pragma once

#include "gpu/gpu.h"
#include "gpu/piece.h"

/* For one thread. Start it as {.gpu = g}. */
typedef struct gatherer {
    const gpu *gpu;
    void *stream;
    shared_memory list; /* the pieces of one launch, then their sums */
} gatherer;

#define GATHER_LAUNCH_PIECES 8192
#define GATHER_LIST_BYTES (GATHER_LAUNCH_PIECES * (sizeof(piece) + sizeof(uint32_t)))

/* Copies the pieces, and XORs each one's sum into `totals` at its `range`. */
tw_status gather_run(gatherer *g, const piece *pieces, size_t count, uint32_t *totals,
                     tw_error *error);

void gather_close(gatherer *g);
