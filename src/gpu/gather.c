#include "gpu/gather.h"

#include "base/clock.h"
#include "gpu/driver.h"

#include <stdatomic.h>

/* Enough warps to keep the link full, on few enough multiprocessors to leave the rest to others. */
#define GATHER_BLOCKS_MAX 32

/* A loader of small samples has several long lists under way, which share the link. So each needs
 * fewer warps and ends later, and polling it at the usual rate would take a tenth of the CPU time.
 */
#define LONG_LIST_PIECES 2048
#define SHARING_LISTS_MIN 3
#define SHARING_BLOCKS_MAX 8
#define SHARING_PAUSE_NS (50 * NS_PER_US) /* for each other list */

static atomic_uint long_lists_waited_for;

#define SUMS_AT (GATHER_LAUNCH_PIECES * sizeof(piece))

static tw_status launch(gatherer *g, const piece *pieces, unsigned count, tw_error *error)
{
    memcpy(g->list.host, pieces, count * sizeof(piece));
    uint64_t sums_address = g->list.address + SUMS_AT;
    uint64_t tables_address = g->gpu->gather_tables;
    void *arguments[] = {&g->list.address, &count, &sums_address, &tables_address};
    unsigned blocks = (unsigned)divide_up(count, GATHER_BLOCK_THREADS / GATHER_WARP);
    bool shares_link = count >= LONG_LIST_PIECES && long_lists_waited_for + 1 >= SHARING_LISTS_MIN;
    if (!g->fills_gpu) {
        blocks = MIN(blocks, shares_link ? SHARING_BLOCKS_MAX : GATHER_BLOCKS_MAX);
    }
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

static tw_status wait_for_kernel(const gatherer *g, unsigned count, tw_error *error)
{
    if (g->spins) {
        return gpu_stream_sync(g->stream, error);
    }
    if (count < LONG_LIST_PIECES) {
        return gpu_stream_wait(g->stream, error);
    }
    unsigned lists = ++long_lists_waited_for;
    while (lists >= SHARING_LISTS_MIN && gpu_stream_is_busy(g->stream)) {
        sleep_ns((lists - 1) * SHARING_PAUSE_NS);
        lists = long_lists_waited_for;
    }
    tw_status status = gpu_stream_wait(g->stream, error);
    long_lists_waited_for--;
    return status;
}

tw_status gather_finish(gatherer *g, uint32_t *totals, tw_error *error)
{
    unsigned count = g->running;
    if (count == 0) {
        return TW_OK;
    }
    g->running = 0;
    TRY(wait_for_kernel(g, count, error));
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
