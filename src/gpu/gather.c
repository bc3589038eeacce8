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
    blocks = g->manner.fills_gpu ? blocks : MIN(blocks, GATHER_BLOCKS_MAX);
    TRY(driver_check(driver.cuLaunchKernel(g->gpu->gather, blocks, 1, 1, GATHER_BLOCK_THREADS, 1, 1,
                                           0, g->stream, arguments, NULL),
                     "launch the gather kernel", error));
    g->running = count;
    return TW_OK;
}

static bool follows(const piece *p, const piece *first, uint64_t bytes)
{
    return first->target && p->target == first->target + bytes &&
           p->source == first->source + bytes;
}

/* Hands the long runs to the copy engine. Returns how many pieces are left for the kernel. */
static size_t copy_runs(gatherer *g, piece *pieces, size_t count)
{
    size_t left = 0;
    for (size_t at = 0; at < count;) {
        const piece first = pieces[at];
        uint64_t bytes = 0;
        size_t end = at;
        do {
            bytes += pieces[end++].size;
        } while (end < count && follows(&pieces[end], &first, bytes));
        /* The driver refuses a run that goes on into another allocation. The kernel takes it. */
        bool copied =
            bytes >= g->manner.run_min_bytes && first.target && first.target != first.source &&
            driver.cuMemcpyAsync(first.target, first.source, bytes, g->stream) == CUDA_SUCCESS;
        g->is_copying |= copied;
        for (; at < end; at++) {
            piece p = pieces[at];
            if (copied) {
                p.source = p.target;
                p.target = 0;
            }
            if (!copied || p.flags & PIECE_SUM) {
                pieces[left++] = p;
            }
        }
    }
    return left;
}

tw_status gather_start(gatherer *g, piece *pieces, size_t count, uint32_t *totals, tw_error *error)
{
    if (!g->stream) {
        TRY(gpu_stream_open(&g->stream, error));
    }
    if (!g->list.host) {
        TRY(shared_allocate(g->gpu, GATHER_LIST_BYTES, &g->list, error));
    }
    TRY(gather_finish(g, totals, error));
    count = g->manner.run_min_bytes > 0 ? copy_runs(g, pieces, count) : count;
    for (size_t at = 0; at < count; at += GATHER_LAUNCH_PIECES) {
        if (at > 0) {
            TRY(gather_finish(g, totals, error));
        }
        TRY(launch(g, pieces + at, (unsigned)MIN(count - at, GATHER_LAUNCH_PIECES), error));
    }
    return TW_OK;
}

tw_status gather_finish(gatherer *g, uint32_t *totals, tw_error *error)
{
    unsigned count = g->running;
    if (count == 0 && !g->is_copying) {
        return TW_OK;
    }
    g->running = 0;
    g->is_copying = false;
    TRY((g->manner.spins ? gpu_stream_sync : gpu_stream_wait)(g->stream, error));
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
