#include "transfer/read.h"

#include "base/interrupt.h"
#include "base/threads.h"
#include "source/source.h"
#include "store/format/object.h"
#include "transfer/lane.h"

#include <inttypes.h>
#include <stdlib.h>

/* Bounds the memory that a read of many tiny parts takes. */
#define QUEUED_RANGES_MAX ((size_t)1 << 19)
#define JOB_RANGES_MAX 8192

/* A short read to a GPU ends before a sleeping thread would wake, so the few lanes that share it
 * spin while they wait. */
#define SHORT_READ_BYTES (8 * MIB)
#define SHORT_READ_LANES 4
#define SHORT_JOB_MIN_BYTES (256 * KIB)

/* With all lanes at work, a few warps in each fill the link, and more of them slow it down. */
#define LONG_PIECE_BYTES (64 * KIB)

/* Jobs shrink to this size towards the end of a long read. */
#define LAST_JOB_BYTES (8 * MIB)

/* A lane fetches one slot in each round trip to a server. So a large model gets large slots. */
#define REMOTE_SLOT_BYTES (32 * MIB)
#define REMOTE_LARGE_BYTES GIB

static tw_status open_objects(tw_object *o, const dataset_request *request, tw_error *error)
{
    TRY(dataset_open(request, &o->dataset, error));
    o->slicer = (slicer){o->dataset, .joins = true};
    for (uint64_t i = 0; i < o->dataset->count; i++) {
        TRY(slicer_add_object(&o->slicer, i, false, error));
    }
    return route_open(&o->route, o->engine, o->dataset, ACCESS_ONCE, 0, error);
}

tw_status objects_open(tw_transfer *transfer, dataset_request request, tw_object **opened,
                       tw_error *error)
{
    *opened = NULL;
    TRY(engine_check_process(&transfer->engine, error));
    tw_object *o = calloc(1, sizeof *o);
    if (!o) {
        return fail_memory(error);
    }
    o->engine = &transfer->engine;
    request.is_brief = true;
    request.store = transfer->store_folder;
    request.stop = (interrupter){engine_is_cancelled, o->engine};
    interrupter outer = transfer_watch(o->engine);
    tw_status status = open_objects(o, &request, error);
    interrupt_watch(outer);
    if (status != TW_OK) {
        tw_object_close(o);
        return status;
    }
    *opened = o;
    return TW_OK;
}

tw_status tw_object_open(tw_transfer *transfer, const char *address, tw_object **opened,
                         tw_error *error)
{
    dataset_request request = {address, .one_object = true, .keep_markers = true};
    return objects_open(transfer, request, opened, error);
}

uint64_t tw_object_size(const tw_object *o)
{
    return o->dataset->bytes;
}

void tw_object_close(tw_object *o)
{
    if (o && !engine_is_inherited(o->engine)) {
        slicer_free(&o->slicer);
        interrupter outer = transfer_watch(o->engine);
        route_close(&o->route);
        dataset_close(o->dataset);
        interrupt_watch(outer);
        buffer_free(&o->ranges);
        buffer_free(&o->jobs);
        free(o);
    }
}

/* The size at which the next job ends, with `left` of the read's `total` bytes to go. */
static uint64_t job_bytes(const tw_object *o, uint64_t total, uint64_t left)
{
    const engine *e = o->engine;
    /* What is cut at this size still fits a slot or a lane. */
    uint64_t margin = 2 * BLOCK_BYTES;
    if (!e->gpu || o->dataset->ops->is_remote) {
        uint64_t most = o->slot_bytes ? o->slot_bytes : e->lane_bytes;
        return clamp(total / e->lane_count, e->slot_bytes, most) - margin;
    }
    uint64_t least = total <= SHORT_READ_BYTES ? MAX(total / SHORT_READ_LANES, SHORT_JOB_MIN_BYTES)
                                               : LAST_JOB_BYTES;
    return MIN(MAX(left / e->lane_count / 2, least), e->lane_bytes - margin);
}

/* Cuts the ranges into jobs that keep all lanes busy to the end. */
static void cut_jobs(tw_object *o, uint64_t total)
{
    const range *ranges = BUFFER_ITEMS(o->ranges, range);
    size_t count = BUFFER_COUNT(o->ranges, range);
    buffer_clear(&o->jobs);
    for (uint64_t end = 0, left = total; end < count;) {
        uint64_t most = job_bytes(o, total, left);
        uint64_t bytes = 0;
        for (size_t first = end; end < count;) {
            const range *r = &ranges[end++];
            bytes += r->size;
            if ((bytes >= most || end - first >= JOB_RANGES_MAX) && r->check != CHECK_WITH_NEXT) {
                break;
            }
        }
        buffer_append(&o->jobs, &(size_t){end}, sizeof(size_t));
        left -= bytes;
    }
}

static void plan_read(tw_object *o)
{
    const engine *e = o->engine;
    const dataset *d = o->dataset;
    uint64_t total = 0;
    for (size_t i = 0; i < BUFFER_COUNT(o->ranges, range); i++) {
        total += BUFFER_ITEMS(o->ranges, range)[i].size;
    }
    bool is_far = e->gpu && d->ops->is_remote && !o->route.server.path &&
                  d->bytes >= REMOTE_LARGE_BYTES && total > e->lane_count * e->slot_bytes;
    o->slot_bytes = is_far ? MIN(e->lane_bytes, REMOTE_SLOT_BYTES) : 0;
    o->is_short = total <= SHORT_READ_BYTES;
    cut_jobs(o, total);
}

static tw_status run_job(void *context, unsigned worker, size_t job, tw_error *error)
{
    tw_object *o = context;
    const size_t *ends = BUFFER_ITEMS(o->jobs, size_t);
    size_t first = job > 0 ? ends[job - 1] : 0;
    lane *l = &o->engine->lanes[worker];
    TRY(lane_grow_slot(l, o->slot_bytes, error));
    l->gatherer.spins = o->is_short;
    l->piece_bytes = o->is_short ? 0 : LONG_PIECE_BYTES;
    tw_status status =
        engine_read(o->engine, worker, &o->route, BUFFER_ITEMS(o->ranges, range) + first,
                    ends[job] - first, error);
    l->gatherer.spins = false;
    l->piece_bytes = 0;
    return status;
}

static tw_status run_queued(tw_object *o, tw_error *error)
{
    engine *e = o->engine;
    interrupter outer = transfer_watch(e);
    plan_read(o);
    tw_status status =
        o->ranges.failed || o->jobs.failed
            ? fail_memory(error)
            : transfer_run(e, BUFFER_COUNT(o->jobs, size_t), e->lane_count, run_job, o, error);
    interrupt_watch(outer);
    buffer_clear(&o->ranges);
    return status;
}

tw_status objects_queue(tw_object *o, uint64_t number, uint64_t offset, uint64_t size,
                        uint64_t target, tw_error *error)
{
    TRY(engine_check_process(o->engine, error));
    if (BUFFER_COUNT(o->ranges, range) >= QUEUED_RANGES_MAX) {
        TRY(run_queued(o, error));
    }
    return slicer_add_ranges(&o->slicer, number, offset, size, target, &o->ranges, error);
}

tw_status objects_finish(tw_object *o, tw_status status, tw_error *error)
{
    status = status == TW_OK ? run_queued(o, error) : status;
    buffer_clear(&o->ranges);
    return status;
}

static tw_status add_range(tw_object *o, const tw_range *wanted, tw_error *error)
{
    uint64_t size = tw_object_size(o);
    if (wanted->offset > size || wanted->size > size - wanted->offset ||
        (wanted->size > 0 && !wanted->memory)) {
        error_set(error, TW_INVALID,
                  "cannot read %" PRIu64 " bytes at %" PRIu64 " of %" PRIu64 " into %p",
                  wanted->size, wanted->offset, size, wanted->memory);
        dataset_name_sample(o->dataset, 0, error);
        return TW_INVALID;
    }
    return objects_queue(o, 0, wanted->offset, wanted->size, (uintptr_t)wanted->memory, error);
}

tw_status tw_read(tw_object *o, const tw_range *ranges, size_t count, tw_error *error)
{
    tw_status status = TW_OK;
    for (size_t i = 0; status == TW_OK && i < count; i++) {
        status = add_range(o, &ranges[i], error);
    }
    return objects_finish(o, status, error);
}
