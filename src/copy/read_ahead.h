/* One thread's way through some objects of a dataset, in order. It reads ahead: many small objects
 * at once, or far into a large one, so that S3 has many requests to work on. */
#pragma once

#include "transfer/host_reader.h"

#define DRAIN_READ_MAX_BYTES (8 * MIB)

/* Start it with the first two fields. */
typedef struct drain {
    const dataset *dataset;
    task *task;
    host_reader *host_reader;

    /* The objects to come, the one in hand first. */
    const uint32_t *objects;
    size_t count;

    /* `data` holds the one in hand from `first` to `end`, starting at `at`; then `ahead` more. */
    buffer data;
    size_t at;
    uint64_t first;
    uint64_t end;
    size_t ahead;
    size_t singly; /* this many are read alone, since one of them has failed */
} drain;

/* The list must hold until its last object is done. */
void drain_begin(drain *d, const uint32_t *objects, size_t count);
void drain_next(drain *d);

/* Bytes of the object in hand, which hold until the next call. An error names the object. */
tw_status drain_read(drain *d, uint64_t offset, size_t size, slice *bytes, tw_error *error);

/* Whether a failure of drain_read leaves the other objects worth trying. */
static inline bool drain_may_go_on(const drain *d, tw_status status)
{
    return status != TW_CANCELLED && status != TW_NO_MEMORY &&
           !(d->dataset->ops->is_remote && status == TW_IO);
}

void drain_close(drain *d);
