/* The path `gds`: cuFile moves aligned spans between a file and a registered buffer on the GPU.
 * That buffer keeps every transfer aligned, and so direct, for one copy within the GPU. */
#include "base/io.h"
#include "gpu/direct.h"
#include "transfer/lane.h"
#include "transfer/portion.h"

#include <inttypes.h>

/* Below this size the set-up costs more than it saves. */
#define AUTO_MIN_BYTES (256 * KIB)

typedef struct gds {
    direct_buffer scratch;
    size_t used;
} gds;

static bool suits_file(const engine *e, const span *first)
{
    return first->file->direct && first->size >= AUTO_MIN_BYTES;
}

static tw_status register_file(open_file *f, tw_error *error)
{
    f->direct = io_set_direct(f->fd, true);
    f->close_handle = direct_close;
    return direct_open(f->fd, &f->handle, error);
}

static tw_status open_scratch(const engine *e, gds *g, tw_error *error)
{
    return g->scratch.address ? TW_OK : direct_allocate(e->slot_bytes, &g->scratch, error);
}

/* Says what a finished request counts as. `auto` gives up on a cuFile that bounces. */
static counter judge(engine *e, const direct_request *request)
{
    if (!request->bypassed && atomic_exchange(&e->offered[TW_PATH_GDS], false)) {
        tw_error reason;
        error_set(&reason, TW_UNSUPPORTED,
                  "cuFile runs in compatibility mode, where the path `staged` is faster");
        engine_note_fallback(e, &reason);
    }
    return request->bypassed ? COUNT_GDS : COUNT_GDS_COMPAT;
}

static uint64_t span_bytes(const engine *e, const open_file *f)
{
    return e->slot_bytes - 2 * DIRECT_ALIGN;
}

static tw_status submit(lane *l, void *state, span *s, tw_error *error)
{
    gds *g = state;
    open_file *f = s->file;
    if (!f->handle) {
        TRY(lane_blame(l, s->last_range, register_file(f, error), error));
    }
    TRY(open_scratch(l->engine, g, error));
    uint64_t start = align_down(s->offset, DIRECT_ALIGN);
    uint64_t needed = s->offset + s->size - start;
    direct_request request = {.handle = f->handle,
                              .file_offset = start,
                              .buffer = &g->scratch,
                              .size = align_up(needed, DIRECT_ALIGN)};
    if (g->used + request.size > g->scratch.size) {
        TRY(lane_flush(l, error));
    }
    request.buffer_offset = g->used;
    tw_status status = direct_move(l->engine->gpu, &request, error);
    if (status == TW_OK && request.moved < needed) {
        status = l->route->dataset->ops->fail_file(l->route->dataset, f->file, true, error);
    }
    TRY(lane_blame(l, s->last_range, status, error));
    g->used += request.size;
    s->address = g->scratch.address + request.buffer_offset + (s->offset - start);
    s->counted = judge(l->engine, &request);
    return TW_OK;
}

static void release(lane *l, void *state)
{
    ((gds *)state)->used = 0;
}

static void close_state(void *state)
{
    direct_free(&((gds *)state)->scratch);
}

static tw_status write_portion(void *state, const portion *p, const open_file *f, uint64_t offset,
                               tw_error *error)
{
    gds *g = state;
    TRY(open_scratch(p->engine, g, error));
    TRY(portion_pack(p, g->scratch.address, error));
    direct_request request = {.write = true,
                              .handle = f->handle,
                              .file_offset = offset,
                              .buffer = &g->scratch,
                              .size = p->size};
    TRY(direct_move(p->engine->gpu, &request, error));
    if (request.moved < p->size) {
        return fail(error, TW_IO, "cuFile wrote %zu of %" PRIu64 " bytes", request.moved, p->size);
    }
    p->engine->moved_bytes[judge(p->engine, &request)] += p->size;
    return TW_OK;
}

const path_ops gds_path = {
    .name = "gds",
    .id = TW_PATH_GDS,
    .counter = COUNT_GDS,
    .state_bytes = sizeof(gds),
    .to_gpu = true,
    .needs_files = true,
    .needs_start = true,
    .registers_files = true,
    .writes = true,
    .gap_bytes = 64 * KIB,
    .span_bytes = span_bytes,
    .submit = submit,
    .release = release,
    .close = close_state,
    .suits_file = suits_file,
    .is_likely = direct_is_likely,
    .start = direct_start,
    .register_file = register_file,
    .write = write_portion,
};
