/* Moves an object's bytes from memory to the place that its source has chosen. */
#include "base/interrupt.h"
#include "base/io.h"
#include "base/threads.h"
#include "store/format/object.h"
#include "transfer/lane.h"
#include "transfer/outgoing.h"

#include <inttypes.h>

typedef struct writing {
    engine *engine;
    const outgoing *from;
    file_run run;
    const path_ops *path;
    open_file file;
} writing;

static tw_status write_slot(void *context, unsigned worker, size_t item, tw_error *error)
{
    const writing *w = context;
    engine *e = w->engine;
    if (engine_is_cancelled(e)) {
        return fail_cancelled(error);
    }
    uint64_t first = item * e->slot_bytes;
    portion p = {e, worker, w->from, w->run.start + first, MIN(w->run.size - first, e->slot_bytes)};
    p.sums = w->run.sums ? w->run.sums + first / BLOCK_BYTES : NULL;
    void *state = e->lanes[worker].states[w->path->id];
    return w->path->write(state, &p, &w->file, w->run.offset + first, error);
}

static tw_status write_rest(void *context, unsigned worker, size_t item, tw_error *error)
{
    const writing *w = context;
    return write_slot(context, worker, w->run.size / w->engine->slot_bytes, error);
}

/* Whole slots go around the page cache, in parallel. The rest, which has any size, goes last. */
static tw_status write_slots(writing *w, tw_error *error)
{
    engine *e = w->engine;
    size_t whole = w->run.size / e->slot_bytes; // NOLINT(clang-analyzer-core.DivideZero)
    io_set_direct(w->run.fd, true);
    TRY(transfer_run(e, whole, e->lane_count, write_slot, w, error));
    io_set_direct(w->run.fd, w->path->registers_files);
    return transfer_run(e, whole * e->slot_bytes < w->run.size, 1, write_rest, w, error);
}

static tw_status write_by(writing *w, const path_ops *path, tw_error *error)
{
    w->path = path;
    w->file = (open_file){.fd = w->run.fd};
    if (!path->registers_files) {
        return write_slots(w, error);
    }
    gpu_enter(w->engine->gpu);
    tw_status status = path->register_file(&w->file, error);
    if (status == TW_OK) {
        status = write_slots(w, error);
        w->file.close_handle(w->file.handle);
    }
    gpu_leave(w->engine->gpu);
    return status;
}

/* `auto` leaves the general path only for a slot of GPU memory or more. */
static const path_ops *choose_path(const writing *w)
{
    const engine *e = w->engine;
    if (e->forced && w->run.size > 0) {
        return e->forced;
    }
    bool is_large = MIN(w->from->gpu_bytes, w->run.size) >= e->slot_bytes;
    for (const path_ops *const *p = e->paths; is_large && *p; p++) {
        if ((*p)->needs_files && (*p)->writes && e->offered[(*p)->id]) {
            return *p;
        }
    }
    return e->general;
}

static tw_status write_run(void *context, const file_run *next, tw_error *error)
{
    writing *w = context;
    w->run = *next;
    engine *e = w->engine;
    /* Writes that extend a file take turns; these need not. */
    int code =
        w->run.size >= e->slot_bytes ? io_allocate(w->run.fd, w->run.offset, w->run.size) : 0;
    if (code != 0) {
        return fail_errno(error, code, "cannot write");
    }
    const path_ops *path = choose_path(w);
    tw_error cause;
    tw_status status = write_by(w, path, &cause);
    if (status == TW_UNSUPPORTED && path->needs_files && !e->forced) {
        engine_note_fallback(e, &cause);
        return write_by(w, e->general, error);
    }
    return status == TW_OK ? TW_OK : error_copy(error, &cause);
}

static tw_status write_to_s3(void *context, s3_client *client, slice key, tw_error *error)
{
    const writing *w = context;
    return upload(w->engine, client, key, w->from, error);
}

tw_status transfer_write(tw_transfer *t, const char *address, const outgoing *from, tw_error *error)
{
    engine *e = &t->engine;
    const source_ops *source = source_of(address);
    TRY(engine_check_process(e, error));
    if (!source->is_remote) {
        TRY(server_plan_make(&(server_plan){0}, e, NULL, 0, error));
    }
    if (from->runs.failed) {
        return fail_memory(error);
    }
    if (e->forced && !e->forced->writes) {
        return fail(error, TW_UNSUPPORTED, "%s: the path `%s` cannot write; choose `auto`", address,
                    e->forced->name);
    }
    writing w = {e, from, {.size = from->size}};
    source_payload payload = {.size = from->size,
                              .is_large = from->size >= e->slot_bytes,
                              .needs_named_file = choose_path(&w)->registers_files,
                              .to_file = write_run,
                              .to_s3 = write_to_s3,
                              .context = &w};
    interrupter outer = transfer_watch(e);
    tw_status status = source->write(&t->sources, address, &payload, error);
    interrupt_watch(outer);
    return status;
}

tw_status tw_write(tw_transfer *transfer, const char *address, const tw_range *ranges, size_t count,
                   tw_error *error)
{
    outgoing from = {0};
    tw_status status = TW_OK;
    for (const tw_range *r = ranges; status == TW_OK && r < ranges + count; r++) {
        if (r->offset != from.size || r->size > INT64_MAX - from.size ||
            (r->size > 0 && !r->memory)) {
            status =
                fail(error, TW_INVALID, "%s: range %td must have memory, and start at %" PRIu64,
                     address, r - ranges, from.size);
        }
        outgoing_add(&from, r->memory, r->size, transfer->engine.gpu != NULL);
    }
    status = status == TW_OK ? transfer_write(transfer, address, &from, error) : status;
    buffer_free(&from.runs);
    return status;
}
