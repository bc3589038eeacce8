/* The path `staged`: a file's or a remote source's bytes pass through the lane's slot. */
#include "transfer/paths/staged.h"

#include "base/io.h"
#include "transfer/portion.h"

#include <errno.h>

/* A hot file passes through two buffers of this size at the start of the slot. They stay in a
 * core's own cache, where a copy costs half of one to main memory. */
#define HOT_BUFFER_BYTES PART_BYTES

#define SLOT_ALIGN 128

/* A remote source joins neighbours itself, once it knows what its cache lacks. */
uint64_t staged_span_bytes(const engine *e, const open_file *f)
{
    return f ? MIN(2 * MIB, e->slot_bytes - 2 * DIRECT_ALIGN) : 0;
}

/* Takes `size` bytes of the slot, at a multiple of `unit`. */
static tw_status take_slot(lane *l, staged *st, size_t size, uint64_t unit, size_t *at,
                           tw_error *error)
{
    TRY(lane_open_slot(l, error));
    TRY(lane_wait(l, error));
    *at = align_up(st->slot_used, MAX(unit, SLOT_ALIGN));
    if (*at + size > l->slot.size) {
        TRY(lane_flush(l, error));
        *at = 0;
    }
    st->slot_used = *at + size;
    return TW_OK;
}

/* The CPU fills one of the two buffers while the GPU empties the other. */
static tw_status take_hot_buffer(lane *l, staged *st, size_t size, size_t *at, tw_error *error)
{
    TRY(lane_open_slot(l, error));
    *at = align_up(st->slot_used, SLOT_ALIGN);
    size_t end = st->slot_start + HOT_BUFFER_BYTES;
    if (st->slot_used > end) {
        TRY(lane_flush(l, error));
        *at = 0;
    } else if (*at + size > end) {
        TRY(lane_send(l, error));
        *at = st->slot_start = HOT_BUFFER_BYTES - st->slot_start;
    }
    st->slot_used = *at + size;
    return TW_OK;
}

tw_status staged_read(lane *l, staged *st, span *s, char *place, tw_error *error)
{
    uint64_t unit = s->file && s->file->direct ? DIRECT_ALIGN : 1;
    uint64_t start = align_down(s->offset, unit);
    uint32_t needed = (uint32_t)(s->offset + s->size - start);
    uint32_t size = (uint32_t)align_up(needed, unit);
    s->address = (uintptr_t)place;
    if (!place) {
        size_t at = 0;
        if (s->file && s->file->hot) {
            TRY(take_hot_buffer(l, st, size, &at, error));
        } else {
            TRY(take_slot(l, st, size, unit, &at, error));
        }
        place = l->slot.host + at;
        s->address = l->slot.address + at + (s->offset - start);
    }
    if (!s->file) {
        object_read read = {start, place, size, s->parts->file, s->last_range};
        buffer_append(&st->remote_reads, &read, sizeof read);
        return st->remote_reads.failed ? fail_memory(error) : TW_OK;
    }
    io_request request = {
        .fd = s->file->fd, .offset = start, .data = place, .size = size, .needed = needed};
    buffer_append(&st->requests, &request, sizeof request);
    buffer_append(&st->request_ranges, &s->last_range, sizeof s->last_range);
    return st->requests.failed || st->request_ranges.failed ? fail_memory(error) : TW_OK;
}

static tw_status read_files(const lane *l, staged *st, tw_error *error)
{
    io_request *requests = BUFFER_ITEMS(st->requests, io_request);
    size_t count = BUFFER_COUNT(st->requests, io_request);
    if (count > 1 && !st->queue_tried) {
        st->queue = io_queue_open();
        st->queue_tried = true;
    }
    io_queue_read(st->queue, requests, count);
    for (size_t i = 0; i < count; i++) {
        int code = requests[i].code;
        if (code != 0) {
            const dataset *d = l->route->dataset;
            uint32_t index = BUFFER_ITEMS(st->request_ranges, uint32_t)[i];
            tw_status status = code == ENODATA
                                   ? d->ops->fail_file(d, l->ranges[index].file, true, error)
                                   : fail_errno(error, code, "cannot read");
            return lane_blame(l, index, status, error);
        }
    }
    buffer_clear(&st->requests);
    buffer_clear(&st->request_ranges);
    return TW_OK;
}

tw_status staged_finish(lane *l, void *state, tw_error *error)
{
    staged *st = state;
    TRY(read_files(l, st, error));
    if (st->remote_reads.size == 0) {
        return TW_OK;
    }
    const dataset *d = l->route->dataset;
    const object_read *failed = NULL;
    tw_status status = d->ops->fetch(d, lane_link(l), BUFFER_ITEMS(st->remote_reads, object_read),
                                     BUFFER_COUNT(st->remote_reads, object_read), &failed, error);
    status = failed ? lane_blame(l, failed->tag, status, error) : status;
    buffer_clear(&st->remote_reads);
    return status;
}

void staged_release(lane *l, void *state)
{
    staged *st = state;
    buffer_clear(&st->requests);
    buffer_clear(&st->request_ranges);
    buffer_clear(&st->remote_reads);
    st->slot_start = st->slot_used = 0;
}

void staged_close(void *state)
{
    staged *st = state;
    io_queue_close(st->queue);
    buffer_free(&st->requests);
    buffer_free(&st->request_ranges);
    buffer_free(&st->remote_reads);
}

tw_status staged_write(void *state, const portion *p, const open_file *f, uint64_t offset,
                       tw_error *error)
{
    const char *data = portion_in_place(p);
    int code = data ? io_write(f->fd, data, p->size, offset) : EFAULT;
    /* Some memory, such as a device's own, cannot be written from directly. */
    if (code == EFAULT) {
        TRY(portion_pack(p, 0, error));
        code = io_write(f->fd, p->engine->lanes[p->lane].slot.host, p->size, offset);
    }
    if (code != 0) {
        return fail_errno(error, code, "cannot write");
    }
    p->engine->moved_bytes[p->engine->general->counter] += p->size;
    return TW_OK;
}

static uint64_t span_bytes(const engine *e, const open_file *f)
{
    return f && f->hot ? HOT_BUFFER_BYTES : staged_span_bytes(e, f);
}

static tw_status submit(lane *l, void *state, span *s, tw_error *error)
{
    return staged_read(l, state, s, NULL, error);
}

const path_ops staged_path = {
    .name = "staged",
    .id = TW_PATH_STAGED,
    .counter = COUNT_STAGED,
    .state_bytes = sizeof(staged),
    .to_gpu = true,
    .writes = true,
    .gap_bytes = STAGED_GAP_BYTES,
    .span_bytes = span_bytes,
    .submit = submit,
    .finish = staged_finish,
    .release = staged_release,
    .close = staged_close,
    .write = staged_write,
};
