#include "base/memory.h"
#include "base/threads.h"
#include "tensors/save.h"

#include <inttypes.h>

#define COPY_BYTES (8 * MIB)

static _Atomic uint64_t allocated_bytes;

tw_status snapshot_allocate(const gpu *g, uint64_t size, shared_memory *memory, tw_error *error)
{
    size = align_up(MAX(size, 1), DIRECT_ALIGN);
    uint64_t budget_bytes = memory_default_budget_bytes();
    tw_status status =
        atomic_fetch_add(&allocated_bytes, size) + size <= budget_bytes
            ? shared_allocate(g, size, memory, error)
            : fail(error, TW_NO_MEMORY,
                   "a snapshot of %" PRIu64 " MiB does not fit the %" PRIu64
                   " MiB that all may take, half of the memory divided among the host's ranks "
                   "(TENSORWELL_LOCAL_RANKS sets their number); a save that waits needs none",
                   size / MIB, budget_bytes / MIB);
    allocated_bytes -= status == TW_OK ? 0 : size;
    return status;
}

void snapshot_free(const gpu *g, shared_memory *memory)
{
    allocated_bytes -= memory->size;
    shared_free(g, memory);
}

typedef struct host_copy {
    char *to;
    const char *from;
    size_t size;
} host_copy;

static tw_status copy_on_host(void *copies, unsigned worker, size_t item, tw_error *error)
{
    const host_copy *c = (const host_copy *)copies + item;
    memcpy(c->to, c->from, c->size);
    return TW_OK;
}

static tw_status queue_copies(tensor_file *f, snapshot_places to, void *stream, buffer *copies,
                              tw_error *error)
{
    for (size_t i = 0; i < f->count; i++) {
        tw_tensor *t = &f->tensors[f->order[i]];
        const char *from = t->memory;
        if (t->size == 0) {
            continue;
        }
        if (!t->on_host && to.gpu_area) {
            TRY(gpu_queue_copy(to.gpu_area, (uintptr_t)from, t->size, stream, error));
            t->memory = pointer_to(to.gpu_area);
            to.gpu_area += t->size;
            continue;
        }
        TRY(t->on_host
                ? TW_OK
                : gpu_queue_copy_to_host(to.host_area, (uintptr_t)from, t->size, stream, error));
        for (uint64_t at = 0; t->on_host && at < t->size; at += COPY_BYTES) {
            host_copy c = {to.host_area + at, from + at, MIN(t->size - at, COPY_BYTES)};
            buffer_append(copies, &c, sizeof c);
        }
        t->memory = to.host_area;
        t->on_host = true;
        to.host_area += t->size;
    }
    return copies->failed ? fail_memory(error) : TW_OK;
}

tw_status snapshot_take(tensor_file *f, const gpu *g, snapshot_places to, void *stream,
                        tw_error *error)
{
    buffer copies = {0};
    gpu_enter(g);
    tw_status status = queue_copies(f, to, stream, &copies, error);
    if (status == TW_OK) {
        unsigned workers = (unsigned)clamp(f->host_bytes / COPY_BYTES, 1, thread_cores());
        parallel_for(BUFFER_COUNT(copies, host_copy), workers, copy_on_host, copies.data, NULL);
    }
    /* Queueing alone would guard the tensors only against later work on this one stream. */
    tw_status waited = file_wait(f, g, stream, status == TW_OK ? error : NULL);
    gpu_leave(g);
    buffer_free(&copies);
    return status == TW_OK ? waited : status;
}
