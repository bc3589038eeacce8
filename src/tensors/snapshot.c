/* Snapshots, and the reuse of their host memory: pinning memory costs ten times as much as the
 * copy.
 *
 * An area is one allocation of host memory, pinned if there is a GPU. A snapshot takes the smallest
 * idle area that is large enough. If there is none, it frees the idle ones and allocates another.
 * Releasing a snapshot makes its area idle, but the area is not freed before every snapshot that
 * has used it is closed, because a framework may still have tensors that point into it. */
#include "tensors/snapshot.h"

#include "base/fork.h"
#include "base/options.h"
#include "tensors/budget.h"
#include "tensors/copies.h"
#include "tensors/save.h"
#include "transfer/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct area {
    const gpu *gpu;
    shared_memory memory;
    atomic_uint references; /* one for each open snapshot, and one while it is idle */
    struct area *next_idle;
} area;

struct tw_snapshot {
    tw_snapshot_view view;
    const gpu *gpu;
    unsigned fork_generation;
    tensor_file file;
    area *host_area;        /* NULL if no byte goes to the host */
    device_memory gpu_area; /* if it is the snapshot's own */
    atomic_bool released;
};

static pthread_mutex_t idle_mutex = PTHREAD_MUTEX_INITIALIZER;
static area *idle;

/* The child of a fork does not have the areas' pages. */
static void forget_idle(void)
{
    idle_mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    idle = NULL;
}

FORK_HOOK(.in_child = forget_idle)

static void area_drop(area *a)
{
    if (a && --a->references == 0) {
        uint64_t size = a->memory.size;
        gpu_enter(a->gpu);
        shared_free(a->gpu, &a->memory);
        gpu_leave(a->gpu);
        budget_give_back(size);
        free(a);
    }
}

/* Takes the smallest idle area of a GPU that has this size at least, or gives NULL. */
static area *take_idle(const gpu *g, uint64_t size)
{
    area **best = NULL;
    pthread_mutex_lock(&idle_mutex);
    for (area **at = &idle; *at; at = &(*at)->next_idle) {
        uint64_t bytes = (*at)->memory.size;
        if ((*at)->gpu == g && bytes >= size && (!best || bytes < (*best)->memory.size)) {
            best = at;
        }
    }
    area *taken = best ? *best : NULL;
    if (taken) {
        *best = taken->next_idle;
    }
    pthread_mutex_unlock(&idle_mutex);
    return taken;
}

void tw_snapshot_free_idle(void)
{
    copies_free_idle();
    pthread_mutex_lock(&idle_mutex);
    area *rest = idle;
    idle = NULL;
    pthread_mutex_unlock(&idle_mutex);
    while (rest) {
        area *a = rest;
        rest = a->next_idle;
        area_drop(a);
    }
}

static tw_status area_take(const gpu *g, uint64_t size, area **taken, tw_error *error)
{
    *taken = take_idle(g, size);
    if (*taken) {
        return TW_OK;
    }
    for (area *too_small; (too_small = take_idle(g, 0));) {
        area_drop(too_small);
    }
    size = align_up(size, DIRECT_ALIGN);
    TRY(budget_take(size, error));
    area *a = calloc(1, sizeof *a);
    tw_status status = a ? shared_allocate(g, size, &a->memory, error) : fail_memory(error);
    if (status != TW_OK) {
        budget_give_back(size);
        free(a);
        return status;
    }
    a->gpu = g;
    a->references = 1;
    *taken = a;
    return TW_OK;
}

/* Finds memory for the copies. `*gpu_place` stays 0 if the GPU's tensors go to the host too. */
static tw_status reserve(tw_snapshot *s, const tw_save_options *options, device_memory *gpu_area,
                         uint64_t *gpu_place, tw_error *error)
{
    uint64_t gpu_bytes = options->snapshot_on_gpu ? s->file.gpu_bytes : 0;
    if (gpu_bytes > 0 && options->gpu_memory) {
        if (gpu_bytes > options->gpu_memory_bytes) {
            return fail(error, TW_INVALID,
                        "the snapshot needs %" PRIu64
                        " bytes of GPU memory, and was given %" PRIu64,
                        gpu_bytes, options->gpu_memory_bytes);
        }
        *gpu_place = (uintptr_t)options->gpu_memory;
    } else if (gpu_bytes > 0) {
        if (gpu_bytes > gpu_area->size) {
            device_free(s->gpu, gpu_area);
            TRY(device_reserve(s->gpu, gpu_area, gpu_bytes, error));
        }
        *gpu_place = gpu_area->address;
    }
    s->view.host_bytes = s->file.host_bytes + s->file.gpu_bytes - gpu_bytes;
    if (s->view.host_bytes > 0) {
        TRY(area_take(s->gpu, s->view.host_bytes, &s->host_area, error));
        s->view.host_memory = s->host_area->memory.host;
    }
    return TW_OK;
}

tw_status snapshot_take(const gpu *g, const tw_tensor *tensors, size_t count,
                        const tw_save_options *options, device_memory *gpu_area,
                        tw_snapshot **snapshot, tw_error *error)
{
    tw_save_options given;
    TRY(options_read(&given, options, error));
    tw_snapshot *s = calloc(1, sizeof *s);
    if (!s) {
        return fail_memory(error);
    }
    s->gpu = g;
    s->fork_generation = fork_generation();
    uint64_t gpu_place = 0;
    tw_status status = file_describe(&s->file, g, tensors, count, &given, error);
    gpu_enter(g);
    if (status == TW_OK) {
        status = reserve(s, &given, gpu_area ? gpu_area : &s->gpu_area, &gpu_place, error);
    }
    if (status == TW_OK) {
        shared_memory host = s->host_area ? s->host_area->memory : (shared_memory){0};
        status = copies_make(&s->file, g, host, gpu_place, given.stream, error);
    }
    gpu_leave(g);
    if (status != TW_OK) {
        tw_snapshot_close(s);
        return status;
    }
    s->view.copies = s->file.tensors;
    *snapshot = s;
    return TW_OK;
}

tw_status tw_snapshot_take(const char *device, const tw_tensor *tensors, size_t count,
                           const tw_save_options *options, tw_snapshot **snapshot, tw_error *error)
{
    const gpu *g = NULL;
    *snapshot = NULL;
    TRY(gpu_open(device, &g, error));
    return snapshot_take(g, tensors, count, options, NULL, snapshot, error);
}

const tw_snapshot_view *tw_snapshot_get(const tw_snapshot *s)
{
    return &s->view;
}

tw_status tw_snapshot_save(const tw_snapshot *s, tw_transfer *transfer, const char *address,
                           tw_error *error)
{
    if (s->fork_generation != fork_generation()) {
        return fail_inherited(error, "a snapshot");
    }
    if (s->released || s->gpu != transfer->engine.gpu) {
        return fail(error, TW_INVALID, "%s: the snapshot %s", address,
                    s->released ? "has been released" : "and the transfer have different devices");
    }
    return file_write(&s->file, transfer, address, error);
}

void tw_snapshot_release(tw_snapshot *s)
{
    if (s->fork_generation != fork_generation() || atomic_exchange(&s->released, true)) {
        return;
    }
    if (s->gpu_area.address) {
        gpu_enter(s->gpu);
        device_free(s->gpu, &s->gpu_area);
        gpu_leave(s->gpu);
    }
    if (s->host_area) {
        s->host_area->references++;
        pthread_mutex_lock(&idle_mutex);
        s->host_area->next_idle = idle;
        idle = s->host_area;
        pthread_mutex_unlock(&idle_mutex);
    }
}

void tw_snapshot_close(tw_snapshot *s)
{
    if (s && s->fork_generation == fork_generation()) {
        tw_snapshot_release(s);
        area_drop(s->host_area);
        file_free(&s->file);
        free(s);
    }
}
