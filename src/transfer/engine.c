#include "transfer/engine.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/memory.h"
#include "base/options.h"

#include <stdio.h>

#define STOP_POLL_NS (50 * NS_PER_MS)

static _Atomic uint64_t process_pinned_bytes;
static _Atomic uint64_t default_budget_bytes;
static _Atomic uint64_t default_host_budget_bytes;

tw_status engine_set_budget(engine *e, uint64_t bytes, tw_error *error)
{
    default_budget_bytes = clamp(memory_default_budget_bytes(), BUDGET_MIN_BYTES, UINT64_MAX);
    default_host_budget_bytes = clamp(memory_limit_bytes() / 2, BUDGET_MIN_BYTES, UINT64_MAX);
    e->budget_bytes = bytes ? bytes : (uint64_t)default_budget_bytes;
    e->host_budget_bytes = bytes ? bytes : (uint64_t)default_host_budget_bytes;
    if (e->budget_bytes < BUDGET_MIN_BYTES) {
        return fail(error, TW_INVALID, "the memory budget must be %d MiB at least",
                    (int)(BUDGET_MIN_BYTES / MIB));
    }
    return TW_OK;
}

bool engine_is_inherited(const engine *e)
{
    return e->fork_generation != fork_generation();
}

tw_status engine_check_process(const engine *e, tw_error *error)
{
    return engine_is_inherited(e) ? fail_inherited(error, "a transfer") : TW_OK;
}

void engine_watch(engine *e, interrupter stop)
{
    e->stop = stop;
    e->stop_thread = pthread_self();
    e->stop_due_ns = monotonic_ns() + STOP_POLL_NS;
    e->cancelled = false;
}

bool engine_is_cancelled(void *context)
{
    engine *e = context;
    if (e->stop.asked && !e->cancelled && pthread_equal(e->stop_thread, pthread_self()) &&
        monotonic_ns() >= e->stop_due_ns) {
        e->cancelled = e->stop.asked(e->stop.context);
        e->stop_due_ns = monotonic_ns() + STOP_POLL_NS;
    }
    return e->cancelled;
}

void engine_clear_stats(engine *e)
{
    for (size_t i = 0; i < COUNTERS; i++) {
        e->moved_bytes[i] = 0;
    }
    e->stats = (tw_transfer_stats){.pinned_peak_bytes = e->pinned_bytes};
}

void engine_get_stats(engine *e, const dataset *d, tw_transfer_stats *stats)
{
    pthread_mutex_lock(&e->mutex);
    tw_transfer_stats now = e->stats;
    pthread_mutex_unlock(&e->mutex);
    now.mapped_bytes = e->moved_bytes[COUNT_MAPPED];
    now.staged_bytes = e->moved_bytes[COUNT_STAGED];
    now.gds_bytes = e->moved_bytes[COUNT_GDS];
    now.gds_compat_bytes = e->moved_bytes[COUNT_GDS_COMPAT];
    now.host_bytes = e->moved_bytes[COUNT_HOST];
    now.rdma_bytes = e->moved_bytes[COUNT_RDMA];
    now.ucx_tcp_bytes = e->moved_bytes[COUNT_UCX_TCP];
    now.ucx_shm_bytes = e->moved_bytes[COUNT_UCX_SHM];
    if (e->stages_for_gpu) {
        now.staged_bytes += now.host_bytes;
        now.host_bytes = 0;
    }
    if (d) {
        dataset_add_stats(d, &now);
    }
    stats_write(stats, &now);
}

void engine_note_fallback(engine *e, const tw_error *reason)
{
    pthread_mutex_lock(&e->mutex);
    e->stats.fallbacks++;
    snprintf(e->stats.fallback_reason, sizeof e->stats.fallback_reason, "%.*s",
             (int)sizeof e->stats.fallback_reason - 1, reason->message);
    pthread_mutex_unlock(&e->mutex);
}

void engine_count_pinned(engine *e, int64_t bytes)
{
    process_pinned_bytes += (uint64_t)bytes;
    pthread_mutex_lock(&e->mutex);
    e->pinned_bytes += (uint64_t)bytes;
    e->stats.pinned_peak_bytes = MAX(e->stats.pinned_peak_bytes, e->pinned_bytes);
    pthread_mutex_unlock(&e->mutex);
}

bool engine_may_pin(uint64_t bytes, bool shared_by_ranks)
{
    return process_pinned_bytes + bytes <=
           (shared_by_ranks ? default_host_budget_bytes : default_budget_bytes);
}

tw_status device_reserve(const gpu *g, device_memory *memory, uint64_t size, tw_error *error)
{
    if (memory->address && size <= memory->size) {
        return TW_OK;
    }
    /* Freeing waits for the whole GPU, so what had to grow once gets room to grow again. */
    size = align_up(memory->address ? size + size / 4 : MAX(size, 1), DIRECT_ALIGN);
    size = !g && size > HUGE_PAGE_BYTES ? align_up(size, HUGE_PAGE_BYTES) : size;
    device_free(g, memory);
    if (g) {
        TRY(gpu_allocate(size, &memory->address, error));
    } else if (!(memory->address = (uintptr_t)pages_allocate(size))) {
        return fail_memory(error);
    }
    memory->size = size;
    return TW_OK;
}

void device_free(const gpu *g, device_memory *memory)
{
    if (g) {
        gpu_free(memory->address);
    } else {
        pages_free(pointer_to(memory->address), memory->size);
    }
    *memory = (device_memory){0};
}
