/* The path `gds`: cuFile reads aligned spans into a registered buffer on the GPU. Going through
 * that buffer keeps every transfer aligned, and so direct, for one copy within the GPU. */
#include "transfer/lane.h"

#include "base/io.h"

tw_status gds_open_scratch(lane *l, tw_error *error)
{
    return l->scratch.address ? TW_OK : direct_allocate(l->engine->slot_bytes, &l->scratch, error);
}

counter gds_judge(engine *e, const direct_request *request)
{
    if (!request->bypassed && atomic_exchange(&e->try_gds, false)) {
        tw_error reason;
        error_set(&reason, TW_UNSUPPORTED,
                  "cuFile runs in compatibility mode, where the path `staged` is faster");
        engine_note_fallback(e, &reason);
    }
    return request->bypassed ? COUNT_GDS : COUNT_GDS_COMPAT;
}

static uint64_t span_bytes(const engine *e)
{
    return e->slot_bytes - 2 * DIRECT_ALIGN;
}

static tw_status fetch(lane *l, const span *s, uint64_t *address, counter *counted, tw_error *error)
{
    open_file *f = s->file;
    if (!f->cufile) {
        f->direct = io_set_direct(f->fd, true);
        TRY(lane_blame(l, s->last_range, direct_open(f->fd, &f->cufile, error), error));
    }
    TRY(gds_open_scratch(l, error));
    uint64_t start = align_down(s->offset, DIRECT_ALIGN);
    uint64_t needed = s->offset + s->size - start;
    direct_request request = {.handle = f->cufile,
                              .file_offset = start,
                              .buffer = &l->scratch,
                              .size = align_up(needed, DIRECT_ALIGN)};
    if (l->scratch_used + request.size > l->scratch.size) {
        TRY(lane_flush(l, error));
    }
    request.buffer_offset = l->scratch_used;
    tw_status status = direct_move(l->engine->gpu, &request, error);
    if (status == TW_OK && request.moved < needed) {
        status = l->route->dataset->ops->fail_file(l->route->dataset, f->file, true, error);
    }
    TRY(lane_blame(l, s->last_range, status, error));
    l->scratch_used += request.size;
    *address = l->scratch.address + request.buffer_offset + (s->offset - start);
    *counted = gds_judge(l->engine, &request);
    return TW_OK;
}

const path_ops gds_path = {TW_PATH_GDS, 64 * KIB, span_bytes, fetch};
