#include "copy/read_ahead.h"

#include <stdlib.h>

#define REMOTE_STEP_BYTES (32 * MIB)

static uint64_t size_of(const read_ahead *d, size_t number)
{
    return dataset_sample_bytes(d->dataset, d->objects[number]);
}

void read_ahead_begin(read_ahead *d, const uint32_t *objects, size_t count)
{
    d->objects = objects;
    d->count = count;
    d->first = d->end = d->ahead = d->singly = 0;
}

void read_ahead_next(read_ahead *d)
{
    d->objects++;
    d->count--;
    d->at += d->end - d->first;
    d->first = 0;
    d->end = d->ahead > 0 ? size_of(d, 0) : 0;
    d->ahead -= d->ahead > 0;
    d->singly -= d->singly > 0;
}

/* Reads the current object and those after it that fit. False if it is alone, or one fails. */
static bool read_run(read_ahead *d, uint64_t step, tw_status *status, tw_error *error)
{
    size_t count = 0;
    for (uint64_t at = 0; count < d->count && size_of(d, count) <= step - at; count++) {
        ranges_add_sample(&d->host_reader->ranges, d->dataset, d->objects[count],
                          (uintptr_t)d->data.data + at);
        at += size_of(d, count);
    }
    if (count < 2) {
        return false;
    }
    *status = host_reader_run(d->host_reader, error);
    d->ahead = *status == TW_OK ? count - 1 : 0;
    d->singly = *status == TW_OK ? 0 : count;
    return *status == TW_OK || !read_ahead_may_go_on(d, *status);
}

static tw_status refill(read_ahead *d, uint64_t offset, tw_error *error)
{
    if (!d->host_reader) {
        d->host_reader = calloc(1, sizeof *d->host_reader);
        if (!d->host_reader) {
            return fail_memory(error);
        }
        interrupter stop = {task_is_cancelled, d->task};
        TRY(host_reader_open(d->host_reader, d->dataset, stop, error));
    }
    uint64_t step = d->dataset->ops->is_remote ? REMOTE_STEP_BYTES : READ_AHEAD_MAX_BYTES;
    if (!buffer_reserve(&d->data, step)) {
        return fail_memory(error);
    }
    uint64_t size = MIN(size_of(d, 0) - offset, step);
    d->at = d->first = d->end = d->ahead = 0;
    tw_status status = TW_OK;
    if (offset > 0 || d->singly > 0 || !read_run(d, step, &status, error)) {
        status = host_reader_read(d->host_reader, *d->objects, offset, size, d->data.data, error);
    }
    TRY(status);
    d->first = offset;
    d->end = offset + size;
    return TW_OK;
}

tw_status read_ahead_take(read_ahead *d, uint64_t offset, size_t size, slice *bytes,
                          tw_error *error)
{
    *bytes = slice_of("");
    TRY(task_check(d->task, error));
    if (size == 0) {
        return TW_OK;
    }
    if (offset < d->first || offset + size > d->end) {
        TRY(refill(d, offset, error));
    }
    *bytes = (slice){d->data.data + d->at + (offset - d->first), size};
    return TW_OK;
}

void read_ahead_close(read_ahead *d)
{
    if (d->host_reader) {
        host_reader_close(d->host_reader);
        free(d->host_reader);
    }
    buffer_free(&d->data);
}
