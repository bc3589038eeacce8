/* One thread's way through some objects of a dataset, in order. It reads ahead: many small objects
 * at once, or far into a large one, so that S3 has many requests to work on. */
#pragma once

#include "transfer/host_reader.h"

#define READ_AHEAD_MAX_BYTES (8 * MIB)

/* Start it with the first two fields. */
typedef struct read_ahead {
    const dataset *dataset;
    task *task;
    host_reader *host_reader; /* opened by the first read */

    /* The objects to come, the current one first. */
    const uint32_t *objects;
    size_t count;

    /* `data` holds the current one from `first` to `end`, starting at `at`; then `ahead` more. */
    buffer data;
    size_t at;
    uint64_t first;
    uint64_t end;
    size_t ahead;
    size_t singly; /* this many are read alone, since one of them has failed */
} read_ahead;

/* The list must hold until its last object is done. */
void read_ahead_begin(read_ahead *d, const uint32_t *objects, size_t count);
void read_ahead_next(read_ahead *d);

/* Bytes of the current object, which hold until the next call. An error names the object. */
tw_status read_ahead_take(read_ahead *d, uint64_t offset, size_t size, slice *bytes,
                          tw_error *error);

/* Whether a failure of read_ahead_take leaves the other objects worth trying. */
static inline bool read_ahead_may_go_on(const read_ahead *d, tw_status status)
{
    return status != TW_CANCELLED && status != TW_NO_MEMORY &&
           !(d->dataset->ops->is_remote && status == TW_IO);
}

void read_ahead_close(read_ahead *d);
