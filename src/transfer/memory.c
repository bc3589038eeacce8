/* Host and GPU memory, for programs that do not call the CUDA driver themselves. */
#include "base/fork.h"
#include "transfer/engine.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct allocation {
    tw_memory memory;
    const gpu *gpu;
    unsigned fork_generation;
    device_memory reserved;
} allocation;

tw_status tw_memory_allocate(const char *device, uint64_t size, tw_memory **memory, tw_error *error)
{
    const gpu *g = NULL;
    *memory = NULL;
    TRY(gpu_open(device, &g, error));
    allocation *a = size <= INT64_MAX ? calloc(1, sizeof *a) : NULL;
    if (!a) {
        return fail_memory(error);
    }
    gpu_enter(g);
    tw_status status = device_reserve(g, &a->reserved, size, error);
    gpu_leave(g);
    if (status != TW_OK) {
        free(a);
        return status;
    }
    a->memory = (tw_memory){pointer_to(a->reserved.address), size, gpu_ordinal(g)};
    a->gpu = g;
    a->fork_generation = fork_generation();
    *memory = &a->memory;
    return TW_OK;
}

void tw_memory_free(tw_memory *memory)
{
    allocation *a = (allocation *)memory;
    if (a && a->fork_generation == fork_generation()) {
        gpu_enter(a->gpu);
        device_free(a->gpu, &a->reserved);
        gpu_leave(a->gpu);
        free(a);
    }
}

tw_status tw_copy_to_host(int ordinal, void *to, const void *from, size_t size, tw_error *error)
{
    if (ordinal < 0 || size == 0) {
        memcpy(to, from, size);
        return TW_OK;
    }
    char device[32];
    const gpu *g = NULL;
    snprintf(device, sizeof device, "cuda:%d", ordinal);
    TRY(gpu_open(device, &g, error));
    gpu_enter(g);
    tw_status status = gpu_copy_to_host(to, (uintptr_t)from, size, error);
    gpu_leave(g);
    return status;
}
