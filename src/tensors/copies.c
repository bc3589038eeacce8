/* Training waits for these copies. The cores copy the host's tensors, and the copy engine the GPU's
 * large ones. A call of the driver takes longer than a small tensor's copy, so if there are many of
 * those, the gather kernel copies them all at once. */
#include "tensors/copies.h"

#include "base/fork.h"
#include "base/threads.h"
#include "gpu/gather.h"

#include <stdlib.h>

#define HOST_COPY_BYTES (8 * MIB)

/* What a call of the driver is worth, within the GPU and over the link. */
#define SMALL_TO_GPU_BYTES (8 * MIB)
#define SMALL_TO_HOST_BYTES MIB

#define GATHER_MIN_TENSORS 64
#define WARP_BYTES (256 * KIB)

typedef struct host_copy {
    char *to;
    const char *from;
    size_t size;
} host_copy;

typedef struct copier {
    void *stream;
    uint64_t small_bytes; /* the GPU's tensors below this size are gathered */
    buffer host_copies;
    buffer pieces;
} copier;

/* Closing a gatherer waits for the whole GPU, so the last one is kept. */
static gatherer *_Atomic idle_gatherer;

static void forget_idle(void)
{
    idle_gatherer = NULL;
}

FORK_HOOK(.in_child = forget_idle)

static void close_gatherer(gatherer *g)
{
    if (g) {
        gpu_enter(g->gpu);
        gather_close(g);
        gpu_leave(g->gpu);
        free(g);
    }
}

void copies_free_idle(void)
{
    close_gatherer(atomic_exchange(&idle_gatherer, NULL));
}

static tw_status gather_pieces(const gpu *device, buffer *pieces, tw_error *error)
{
    gatherer *g = atomic_exchange(&idle_gatherer, NULL);
    if (!g || g->gpu != device) {
        close_gatherer(g);
        if (!(g = malloc(sizeof *g))) {
            return fail_memory(error);
        }
        *g = (gatherer){device, .fills_gpu = true, .spins = true};
    }
    tw_status status =
        gather_start(g, BUFFER_ITEMS(*pieces, piece), BUFFER_COUNT(*pieces, piece), NULL, error);
    tw_status finished = gather_finish(g, NULL, status == TW_OK ? error : NULL);
    close_gatherer(atomic_exchange(&idle_gatherer, g));
    return status == TW_OK ? finished : status;
}

static tw_status copy_on_host(void *copies, unsigned worker, size_t item, tw_error *error)
{
    const host_copy *c = (const host_copy *)copies + item;
    memcpy(c->to, c->from, c->size);
    return TW_OK;
}

static uint64_t choose_small_bytes(const tensor_file *f, bool stay_on_gpu)
{
    uint64_t bytes = stay_on_gpu ? SMALL_TO_GPU_BYTES : SMALL_TO_HOST_BYTES;
    size_t count = 0;
    for (const tw_tensor *t = f->tensors; t < f->tensors + f->count; t++) {
        count += !t->on_host && t->size < bytes;
    }
    return count >= GATHER_MIN_TENSORS ? bytes : 0;
}

/* `host` is NULL for a copy within the GPU. The GPU sees either place at `address`. */
static tw_status queue_copy(copier *c, const tw_tensor *t, char *host, uint64_t address,
                            tw_error *error)
{
    uint64_t from = (uintptr_t)t->memory;
    if (t->on_host) {
        for (uint64_t at = 0; at < t->size; at += HOST_COPY_BYTES) {
            host_copy copy = {host + at, pointer_to(from + at), MIN(t->size - at, HOST_COPY_BYTES)};
            buffer_append(&c->host_copies, &copy, sizeof copy);
        }
        return TW_OK;
    }
    if (t->size >= c->small_bytes) {
        return host ? gpu_queue_copy_to_host(host, from, t->size, c->stream, error)
                    : gpu_queue_copy(address, from, t->size, c->stream, error);
    }
    for (uint64_t at = 0; at < t->size; at += WARP_BYTES) {
        piece p = {from + at, address + at, (unsigned)MIN(t->size - at, WARP_BYTES)};
        buffer_append(&c->pieces, &p, sizeof p);
    }
    return TW_OK;
}

static tw_status queue_copies(copier *c, tensor_file *f, shared_memory host, uint64_t gpu_place,
                              tw_error *error)
{
    for (size_t i = 0; i < f->count; i++) {
        tw_tensor *t = &f->tensors[f->order[i]];
        if (t->size == 0) {
            continue;
        }
        if (!t->on_host && gpu_place) {
            TRY(queue_copy(c, t, NULL, gpu_place, error));
            t->memory = pointer_to(gpu_place);
            gpu_place += t->size;
        } else {
            TRY(queue_copy(c, t, host.host, host.address, error));
            t->memory = host.host;
            t->on_host = true;
            host.host += t->size;
            host.address += t->size;
        }
    }
    return c->host_copies.failed || c->pieces.failed ? fail_memory(error) : TW_OK;
}

tw_status copies_make(tensor_file *f, const gpu *g, shared_memory host, uint64_t gpu_place,
                      void *stream, tw_error *error)
{
    copier c = {stream, choose_small_bytes(f, gpu_place != 0)};
    tw_status status = queue_copies(&c, f, host, gpu_place, error);
    if (status == TW_OK) {
        unsigned workers = (unsigned)clamp(f->host_bytes / HOST_COPY_BYTES, 1, thread_cores());
        parallel_for(BUFFER_COUNT(c.host_copies, host_copy), workers, copy_on_host,
                     c.host_copies.data, NULL);
    }
    /* Queueing alone would guard the tensors only against later work on this one stream. */
    tw_status waited = file_wait(f, g, stream, status == TW_OK ? error : NULL);
    status = status == TW_OK ? waited : status;
    if (status == TW_OK && c.pieces.size > 0) {
        status = gather_pieces(g, &c.pieces, error);
    }
    buffer_free(&c.host_copies);
    buffer_free(&c.pieces);
    return status;
}
