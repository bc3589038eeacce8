#include "copy/read_ahead.h"

#include <stdlib.h>

#define REMOTE_STEP_BYTES (32 * MIB)

static uint64_t size_of(const drain *d, size_t number)
{
    return dataset_sample_bytes(d->dataset, d->objects[number]);
}

void drain_begin(drain *d, const uint32_t *objects, size_t count)
{
    d->objects = objects;
    d->count = count;
    d->first = d->end = d->ahead = d->singly = 0;
}

void drain_next(drain *d)
{
    d->objects++;
    d->count--;
    d->at += d->end - d->first;
    d->first = 0;
    d->end = d->ahead > 0 ? size_of(d, 0) : 0;
    d->ahead -= d->ahead > 0;
    d->singly -= d->singly > 0;
}

/* Reads the object in hand and those after it that fit. False if it is alone, or one fails. */
static bool read_run(drain *d, uint64_t step, tw_status *status, tw_error *error)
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
    return *status == TW_OK || !drain_may_go_on(d, *status);
}

static tw_status refill(drain *d, uint64_t offset, tw_error *error)
{
    if (!d->host_reader) {
        d->host_reader = calloc(1, sizeof *d->host_reader);
        TRY(d->host_reader ? host_reader_open(d->host_reader, d->dataset,
                                              (interrupter){task_is_cancelled, d->task}, error)
                           : fail_memory(error));
    }
    uint64_t step = d->dataset->ops->is_remote ? REMOTE_STEP_BYTES : DRAIN_READ_MAX_BYTES;
    TRY(buffer_reserve(&d->data, step) ? TW_OK : fail_memory(error));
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

tw_status drain_read(drain *d, uint64_t offset, size_t size, slice *bytes, tw_error *error)
{
    *bytes = slice_of("");
    TRY(task_check(d->task, error));
    if (size > 0) {
        TRY(offset >= d->first && offset + size <= d->end ? TW_OK : refill(d, offset, error));
        *bytes = (slice){d->data.data + d->at + (offset - d->first), size};
    }
    return TW_OK;
}

void drain_close(drain *d)
{
    if (d->host_reader) {
        host_reader_close(d->host_reader);
        free(d->host_reader);
    }
    buffer_free(&d->data);
}
