#include "gpu/gather.h"

#include "gpu/driver.h"

/* Enough warps to keep the link full, on few enough multiprocessors to leave the rest to others. */
#define GATHER_BLOCKS_MAX 32

#define SUMS_AT (GATHER_LAUNCH_PIECES * sizeof(piece))

static tw_status launch(gatherer *g, const piece *pieces, unsigned count, tw_error *error)
{
    memcpy(g->list.host, pieces, count * sizeof(piece));
    uint64_t sums_address = g->list.address + SUMS_AT;
    uint64_t tables_address = g->gpu->gather_tables;
    void *arguments[] = {&g->list.address, &count, &sums_address, &tables_address};
    unsigned blocks = (unsigned)divide_up(count, GATHER_BLOCK_THREADS / GATHER_WARP);
    blocks = g->fills_gpu ? blocks : MIN(blocks, GATHER_BLOCKS_MAX);
    TRY(driver_check(driver.cuLaunchKernel(g->gpu->gather, blocks, 1, 1, GATHER_BLOCK_THREADS, 1, 1,
                                           0, g->stream, arguments, NULL),
                     "launch the gather kernel", error));
    g->running = count;
    return TW_OK;
}

tw_status gather_start(gatherer *g, const piece *pieces, size_t count, uint32_t *totals,
                       tw_error *error)
{
    if (!g->stream) {
        TRY(gpu_stream_open(&g->stream, error));
    }
    if (!g->list.host) {
        TRY(shared_allocate(g->gpu, GATHER_LIST_BYTES, &g->list, error));
    }
    for (size_t at = 0; at < count; at += GATHER_LAUNCH_PIECES) {
        TRY(gather_finish(g, totals, error));
        TRY(launch(g, pieces + at, (unsigned)MIN(count - at, GATHER_LAUNCH_PIECES), error));
    }
    return TW_OK;
}

tw_status gather_finish(gatherer *g, uint32_t *totals, tw_error *error)
{
    unsigned count = g->running;
    if (count == 0) {
        return TW_OK;
    }
    g->running = 0;
    TRY((g->spins ? gpu_stream_sync : gpu_stream_wait)(g->stream, error));
    const piece *pieces = (const piece *)(void *)g->list.host;
    const uint32_t *sums = (const uint32_t *)(void *)(g->list.host + SUMS_AT);
    for (unsigned i = 0; i < count; i++) {
        if (pieces[i].flags & PIECE_SUM) {
            totals[pieces[i].range] ^= sums[i];
        }
    }
    return TW_OK;
}

void gather_close(gatherer *g)
{
    gpu_stream_close(g->stream);
    shared_free(g->gpu, &g->list);
    g->stream = NULL;
}
