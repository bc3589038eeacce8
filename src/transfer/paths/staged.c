/* The path `staged`: reads, direct or buffered, into the lane's slot. The path `host` reads the
 * same way, with a slot that is not pinned. */
#include "transfer/lane.h"

#include <errno.h>

/* Two of these stay in a core's own cache, where a copy costs half of one to main memory. */
#define WINDOW_BYTES PART_BYTES

tw_status staged_open_slot(lane *l, tw_error *error)
{
    if (!l->slot.host) {
        TRY(shared_allocate(l->engine->gpu, l->engine->slot_bytes, &l->slot, error));
        engine_count_pinned(l->engine, l->engine->gpu ? (int64_t)l->slot.size : 0);
    }
    return TW_OK;
}

tw_status staged_take_slot(lane *l, size_t size, uint64_t unit, size_t *at, tw_error *error)
{
    TRY(staged_open_slot(l, error));
    TRY(lane_wait(l, error));
    *at = align_up(l->slot_used, MAX(unit, 128));
    if (*at + size > l->slot.size) {
        TRY(lane_flush(l, error));
        *at = 0;
    }
    l->slot_used = *at + size;
    return TW_OK;
}

static uint64_t span_bytes(const engine *e)
{
    return MIN(2 * MIB, e->slot_bytes - 2 * DIRECT_ALIGN);
}

/* In host memory, a lone part that needs no padding is read straight into its place. */
static char *place_in_target(const lane *l, const span *s)
{
    const range *r = &l->ranges[s->parts->range];
    if (l->engine->gpu || s->file->direct || s->part_count > 1 || r->trim_front || r->trim_back) {
        return NULL;
    }
    return pointer_to(r->target + (s->offset - r->offset));
}

static tw_status queue_read(lane *l, const span *s, io_request request, tw_error *error)
{
    buffer_append(&l->requests, &request, sizeof request);
    buffer_append(&l->request_ranges, &s->last_range, sizeof s->last_range);
    return l->requests.failed || l->request_ranges.failed ? fail_memory(error) : TW_OK;
}

static tw_status fetch(lane *l, const span *s, uint64_t *address, counter *counted, tw_error *error)
{
    uint64_t unit = s->file->direct ? DIRECT_ALIGN : 1;
    io_request request = {.fd = s->file->fd, .offset = align_down(s->offset, unit)};
    request.needed = (uint32_t)(s->offset + s->size - request.offset);
    request.size = (uint32_t)align_up(request.needed, unit);
    request.data = place_in_target(l, s);
    *address = (uintptr_t)request.data;
    if (!request.data) {
        size_t at = 0;
        TRY(staged_take_slot(l, request.size, unit, &at, error));
        request.data = l->slot.host + at;
        *address = l->slot.address + at + (s->offset - request.offset);
    }
    *counted = l->engine->gpu ? COUNT_STAGED : COUNT_HOST;
    return queue_read(l, s, request, error);
}

const path_ops staged_path = {TW_PATH_STAGED, 16 * KIB, span_bytes, fetch};

static uint64_t window_bytes(const engine *e)
{
    return WINDOW_BYTES;
}

/* The CPU fills one of the slot's first two windows while the GPU empties the other. */
static tw_status fetch_cached(lane *l, const span *s, uint64_t *address, counter *counted,
                              tw_error *error)
{
    TRY(staged_open_slot(l, error));
    size_t at = align_up(l->slot_used, 128);
    size_t end = l->slot_start + WINDOW_BYTES;
    if (l->slot_used > end) {
        TRY(lane_flush(l, error));
        at = 0;
    } else if (at + s->size > end) {
        TRY(lane_send(l, error));
        at = l->slot_start = WINDOW_BYTES - l->slot_start;
    }
    l->slot_used = at + s->size;
    *address = l->slot.address + at;
    *counted = COUNT_STAGED;
    io_request request = {.fd = s->file->fd, .offset = s->offset, .data = l->slot.host + at};
    request.size = request.needed = (uint32_t)s->size;
    return queue_read(l, s, request, error);
}

const path_ops cached_path = {TW_PATH_STAGED, 16 * KIB, window_bytes, fetch_cached};

tw_status staged_finish_reads(lane *l, tw_error *error)
{
    io_request *requests = BUFFER_ITEMS(l->requests, io_request);
    size_t count = BUFFER_COUNT(l->requests, io_request);
    if (count > 1 && !l->queue_tried) {
        l->queue = io_queue_open();
        l->queue_tried = true;
    }
    io_queue_read(l->queue, requests, count);
    for (size_t i = 0; i < count; i++) {
        int code = requests[i].code;
        if (code != 0) {
            const dataset *d = l->route->dataset;
            uint32_t index = BUFFER_ITEMS(l->request_ranges, uint32_t)[i];
            tw_status status = code == ENODATA
                                   ? d->ops->fail_file(d, l->ranges[index].file, true, error)
                                   : fail_errno(error, code, "cannot read");
            return lane_blame(l, index, status, error);
        }
    }
    buffer_clear(&l->requests);
    buffer_clear(&l->request_ranges);
    return TW_OK;
}

void staged_close(lane *l)
{
    io_queue_close(l->queue);
    engine_count_pinned(l->engine, l->engine->gpu ? -(int64_t)l->slot.size : 0);
    shared_free(l->engine->gpu, &l->slot);
    buffer_free(&l->requests);
    buffer_free(&l->request_ranges);
}
