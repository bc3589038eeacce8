#include "transfer/engine.h"

#include "base/clock.h"
#include "base/fork.h"
#include "base/memory.h"
#include "base/options.h"
#include "transfer/lane.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define LANE_MIN_BYTES (2 * MIB)
#define LANE_MAX_BYTES (64 * MIB)
#define SLOT_MAX_BYTES (8 * MIB)
#define STOP_POLL_NS (50 * NS_PER_MS)

static const char *const path_names[] = {"auto", "mapped", "staged", "gds", "host", "rdma"};

static _Atomic uint64_t process_pinned_bytes;
static _Atomic uint64_t default_budget_bytes;
static _Atomic uint64_t default_host_budget_bytes;

tw_status path_parse(const char *name, tw_path *path, tw_error *error)
{
    for (size_t i = 0; i < COUNT_OF(path_names); i++) {
        if (strcasecmp(name, path_names[i]) == 0) {
            *path = (tw_path)i;
            return TW_OK;
        }
    }
    return fail(error, TW_INVALID,
                "the path is \"%s\"; expected auto, mapped, staged, gds, rdma or host", name);
}

static tw_status start_cufile(engine *e, tw_error *error)
{
    tw_error cause;
    gpu_enter(e->gpu);
    tw_status status = direct_start(&cause);
    gpu_leave(e->gpu);
    if (e->path == TW_PATH_GDS) {
        return status == TW_OK ? TW_OK : error_copy(error, &cause);
    }
    e->try_gds = status == TW_OK;
    if (status != TW_OK) {
        engine_note_fallback(e, &cause);
    }
    return TW_OK;
}

static tw_status choose_device(engine *e, const tw_transfer_options *options, tw_error *error)
{
    e->path = options->path;
    if ((size_t)e->path >= COUNT_OF(path_names)) {
        return fail(error, TW_INVALID, "there is no path number %d", (int)e->path);
    }
    e->chooses = e->path == TW_PATH_AUTO;
    TRY(gpu_open(options->device, &e->gpu, error));
    if (!e->gpu && e->path == TW_PATH_AUTO) {
        e->path = TW_PATH_HOST;
    }
    if (e->path != TW_PATH_RDMA && (e->path == TW_PATH_HOST) != !e->gpu) {
        return fail(error, TW_INVALID, "the path `%s` works on %s memory, but the device is %s",
                    path_names[e->path], e->gpu ? "host" : "GPU", e->gpu ? "a GPU" : "the CPU");
    }
    bool wanted = e->path == TW_PATH_GDS || (e->path == TW_PATH_AUTO && direct_is_likely());
    return wanted ? start_cufile(e, error) : TW_OK;
}

tw_status engine_open(engine *e, const tw_transfer_options *options, unsigned lanes,
                      tw_error *error)
{
    *e = (engine){.fork_generation = fork_generation(), .mutex = PTHREAD_MUTEX_INITIALIZER};
    uint64_t given_bytes = options->memory_budget_bytes;
    default_budget_bytes = clamp(memory_default_budget_bytes(), BUDGET_MIN_BYTES, UINT64_MAX);
    default_host_budget_bytes = clamp(memory_limit_bytes() / 2, BUDGET_MIN_BYTES, UINT64_MAX);
    e->budget_bytes = given_bytes ? given_bytes : (uint64_t)default_budget_bytes;
    e->host_budget_bytes = given_bytes ? given_bytes : (uint64_t)default_host_budget_bytes;
    if (e->budget_bytes < BUDGET_MIN_BYTES) {
        return fail(error, TW_INVALID, "the memory budget must be %d MiB at least",
                    (int)(BUDGET_MIN_BYTES / MIB));
    }
    TRY(choose_device(e, options, error));

    uint64_t ring_bytes = e->budget_bytes - engine_spare_bytes(e);
    lanes = (unsigned)clamp(ring_bytes / LANE_MIN_BYTES, 1, lanes);
    e->lane_bytes = align_down(MIN(ring_bytes / lanes, LANE_MAX_BYTES), MIB);
    e->slot_bytes = MIN(e->lane_bytes, SLOT_MAX_BYTES);
    e->lanes = calloc(lanes, sizeof *e->lanes);
    if (!e->lanes) {
        return fail_memory(error);
    }
    for (; e->lane_count < lanes; e->lane_count++) {
        e->lanes[e->lane_count] = (lane){.engine = e, .gatherer = {.gpu = e->gpu}, .link = {e}};
    }
    return TW_OK;
}

void engine_close(engine *e)
{
    gpu_enter(e->gpu);
    for (unsigned i = 0; i < e->lane_count; i++) {
        lane_close(&e->lanes[i]);
    }
    gpu_leave(e->gpu);
    free(e->lanes);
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
    e->pinned_peak_bytes = e->pinned_bytes;
    e->fallbacks = 0;
    e->fallback.message[0] = e->ucx_transport[0] = '\0';
    e->ucx_in_gpu = false;
}

void engine_get_stats(engine *e, const dataset *d, tw_transfer_stats *stats)
{
    tw_transfer_stats now = {
        .mapped_bytes = e->moved_bytes[COUNT_MAPPED],
        .staged_bytes = e->moved_bytes[COUNT_STAGED],
        .gds_bytes = e->moved_bytes[COUNT_GDS],
        .gds_compat_bytes = e->moved_bytes[COUNT_GDS_COMPAT],
        .host_bytes = e->moved_bytes[COUNT_HOST],
        .rdma_bytes = e->moved_bytes[COUNT_RDMA],
        .ucx_tcp_bytes = e->moved_bytes[COUNT_UCX_TCP],
        .ucx_shm_bytes = e->moved_bytes[COUNT_UCX_SHM],
    };
    if (e->stages_for_gpu) {
        now.staged_bytes += now.host_bytes;
        now.host_bytes = 0;
    }
    pthread_mutex_lock(&e->mutex);
    now.pinned_peak_bytes = e->pinned_peak_bytes;
    now.fallbacks = e->fallbacks;
    now.ucx_in_gpu = e->ucx_in_gpu;
    memcpy(now.ucx_transport, e->ucx_transport, sizeof now.ucx_transport);
    snprintf(now.fallback_reason, sizeof now.fallback_reason, "%.*s",
             (int)sizeof now.fallback_reason - 1, e->fallback.message);
    pthread_mutex_unlock(&e->mutex);
    if (d) {
        dataset_add_stats(d, &now);
    }
    stats_write(stats, &now);
}

void engine_note_fallback(engine *e, const tw_error *reason)
{
    pthread_mutex_lock(&e->mutex);
    e->fallbacks++;
    e->fallback = *reason;
    pthread_mutex_unlock(&e->mutex);
}

void engine_count_pinned(engine *e, int64_t bytes)
{
    process_pinned_bytes += (uint64_t)bytes;
    pthread_mutex_lock(&e->mutex);
    e->pinned_bytes += (uint64_t)bytes;
    e->pinned_peak_bytes = MAX(e->pinned_peak_bytes, e->pinned_bytes);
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
