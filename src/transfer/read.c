/* Ranged reads of one object. A checksum covers a block, so a range is read out to the edges of
 * the blocks that it touches, and trimmed as it is delivered. */
#include "base/threads.h"
#include "store/object.h"
#include "transfer/route.h"
#include "transfer/transfer.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct object_extent {
    const location *location;
    uint64_t start; /* in the object */
    buffer sums;    /* read at first use */
} object_extent;

struct tw_object {
    engine *engine;
    dataset *dataset;
    route route;
    buffer extents;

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
    uint64_t start = 0;
    for (const location *l = dataset_first(o->dataset, 0); l; l = dataset_next(o->dataset, l)) {
        buffer_append(&o->extents, &(object_extent){l, start, {0}}, sizeof(object_extent));
        start += l->size;
    }
    TRY(o->extents.failed ? fail_memory(error) : TW_OK);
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
        for (size_t i = 0; i < BUFFER_COUNT(o->extents, object_extent); i++) {
            buffer_free(&BUFFER_ITEMS(o->extents, object_extent)[i].sums);
        }
        route_close(&o->route);
        dataset_close(o->dataset);
        buffer_free(&o->extents);
        buffer_free(&o->ranges);
        buffer_free(&o->jobs);
        free(o);
    }
}

/* Adds the ranges that put the extent's bytes from `first` to `end` at `target`. */
static tw_status add_blocks(tw_object *o, object_extent *x, uint64_t first, uint64_t end,
                            uint64_t target, tw_error *error)
{
    const dataset *d = o->dataset;
    const location *l = x->location;
    bool verified = d->ops->block_sums != NULL;
    if (verified && x->sums.size == 0) {
        tw_status status = d->ops->block_sums(d, l, &x->sums, error);
        if (status != TW_OK) {
            buffer_clear(&x->sums);
            dataset_name_sample(d, 0, error);
            return status;
        }
    }
    for (uint64_t at = first, to = 0; at < end; at = to) {
        uint64_t block = at / BLOCK_BYTES;
        uint64_t block_end = MIN((block + 1) * BLOCK_BYTES, l->size);
        to = MIN(block_end, end);
        range r = {l->offset + at, target + (at - first), l->file, .size = (uint32_t)(to - at)};
        if (verified) {
            r.check = CHECK_VERIFY;
            r.crc = BUFFER_ITEMS(x->sums, uint32_t)[block];
            r.trim_front = (uint32_t)(at % BLOCK_BYTES);
            r.trim_back = (uint32_t)(block_end - to);
            r.offset -= r.trim_front;
            r.size += r.trim_front + r.trim_back;
        }
        buffer_append(&o->ranges, &r, sizeof r);
    }
    return TW_OK;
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
    for (size_t i = 0; i < BUFFER_COUNT(o->extents, object_extent); i++) {
        object_extent *x = &BUFFER_ITEMS(o->extents, object_extent)[i];
        uint64_t first = MAX(wanted->offset, x->start);
        uint64_t end = MIN(wanted->offset + wanted->size, x->start + x->location->size);
        if (first < end) {
            uint64_t target = (uintptr_t)wanted->memory + (first - wanted->offset);
            TRY(add_blocks(o, x, first - x->start, end - x->start, target, error));
        }
    }
    return TW_OK;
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
