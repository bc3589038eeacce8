/* Ranged reads of one object. */
#include "base/threads.h"
#include "store/object.h"
#include "transfer/route.h"
#include "transfer/slices.h"
#include "transfer/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

struct tw_object {
    engine *engine;
    dataset *dataset;
    route route;
    slicer slicer;

    /* The read in hand. */
    buffer ranges;
    buffer jobs; /* where each job's ranges end, a size_t */
};

static tw_status open_object(tw_object *o, const tw_transfer *transfer, const char *address,
                             tw_error *error)
{
    dataset_request request = {.address = address,
                               .store = transfer->store_folder,
                               .one_object = true,
                               .keep_markers = true};
    TRY(dataset_open(&request, &o->dataset, error));
    o->slicer.dataset = o->dataset;
    TRY(slicer_add_object(&o->slicer, 0, false, error));
    return route_open(&o->route, o->engine, o->dataset, ACCESS_ONCE, 0, error);
}

tw_status tw_object_open(tw_transfer *transfer, const char *address, tw_object **opened,
                         tw_error *error)
{
    *opened = NULL;
    tw_object *o = calloc(1, sizeof *o);
    if (!o) {
        return fail_memory(error);
    }
    o->engine = &transfer->engine;
    tw_status status = open_object(o, transfer, address, error);
    if (status != TW_OK) {
        tw_object_close(o);
        return status;
    }
    *opened = o;
    return TW_OK;
}

uint64_t tw_object_size(const tw_object *o)
{
    return o->dataset->bytes;
}

void tw_object_close(tw_object *o)
{
    if (o) {
        slicer_free(&o->slicer);
        route_close(&o->route);
        dataset_close(o->dataset);
        buffer_free(&o->ranges);
        buffer_free(&o->jobs);
        free(o);
    }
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
    return slicer_add_ranges(&o->slicer, 0, wanted->offset, wanted->size, (uintptr_t)wanted->memory,
                             &o->ranges, error);
}

/* Cuts the ranges into jobs that each fit a lane, and are enough to keep all lanes busy. */
static void cut_jobs(tw_object *o)
{
    const engine *e = o->engine;
    size_t count = BUFFER_COUNT(o->ranges, range);
    uint64_t job_bytes = clamp(count * BLOCK_BYTES / e->lane_count, e->slot_bytes, e->lane_bytes);
    uint64_t bytes = 0;
    for (size_t end = 1; end <= count; end++) {
        bytes += BUFFER_ITEMS(o->ranges, range)[end - 1].size;
        if (bytes + 2 * BLOCK_BYTES > job_bytes || end == count) {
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

tw_status tw_read(tw_object *o, const tw_range *ranges, size_t count, tw_error *error)
{
    buffer_clear(&o->ranges);
    buffer_clear(&o->jobs);
    for (size_t i = 0; i < count; i++) {
        TRY(add_range(o, &ranges[i], error));
    }
    cut_jobs(o);
    if (o->ranges.failed || o->jobs.failed) {
        return fail_memory(error);
    }
    return parallel_for(BUFFER_COUNT(o->jobs, size_t), o->engine->lane_count, run_job, o, error);
}
