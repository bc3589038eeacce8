#include "transfer/read.h"

#include "base/interrupt.h"
#include "base/threads.h"
#include "source/source.h"
#include "store/format/object.h"

#include <inttypes.h>
#include <stdlib.h>

/* Bounds the memory that a read of many tiny parts takes. */
#define QUEUED_RANGES_MAX ((size_t)1 << 19)
#define JOB_RANGES_MAX 8192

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

/* Cuts the ranges into jobs that each fit a lane, and are enough to keep all lanes busy. */
static void cut_jobs(tw_object *o)
{
    const engine *e = o->engine;
    size_t count = BUFFER_COUNT(o->ranges, range);
    uint64_t job_bytes = clamp(count * BLOCK_BYTES / e->lane_count, e->slot_bytes, e->lane_bytes);
    uint64_t bytes = 0;
    for (size_t first = 0, end = 1; end <= count; end++) {
        const range *r = &BUFFER_ITEMS(o->ranges, range)[end - 1];
        bytes += r->size;
        bool full = bytes + 2 * BLOCK_BYTES > job_bytes || end - first >= JOB_RANGES_MAX;
        if ((full && r->check != CHECK_WITH_NEXT) || end == count) {
            first = end;
            buffer_append(&o->jobs, &end, sizeof end);
            bytes = 0;
        }
    }
}

static tw_status run_job(void *context, unsigned worker, size_t job, tw_error *error)
{
    tw_object *o = context;
    const size_t *ends = BUFFER_ITEMS(o->jobs, size_t);
    size_t first = job > 0 ? ends[job - 1] : 0;
    gpu_enter(o->engine->gpu);
    tw_status status =
        engine_read(o->engine, worker, &o->route, BUFFER_ITEMS(o->ranges, range) + first,
                    ends[job] - first, error);
    gpu_leave(o->engine->gpu);
    return status;
}

static tw_status run_queued(tw_object *o, tw_error *error)
{
    buffer_clear(&o->jobs);
    cut_jobs(o);
    interrupter outer = transfer_watch(o->engine);
    tw_status status = o->ranges.failed || o->jobs.failed
                           ? fail_memory(error)
                           : worker_pool_run(&o->engine->workers, BUFFER_COUNT(o->jobs, size_t),
                                             o->engine->lane_count, run_job, o, error);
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
