/* One thread's reads from any dataset into host memory. */
#pragma once

#include "transfer/route.h"
#include "transfer/slices.h"

/* Zeros may be closed too. It must not move while it is open. */
typedef struct puller {
    engine engine;
    route route;
    buffer ranges; /* for puller_run */
    slicer slicer;
    uint64_t sliced; /* the object that `slicer` has, plus 1 */
} puller;

tw_status puller_open(puller *p, const dataset *d, interrupter stop, tw_error *error);
void puller_close(puller *p);

/* Reads the ranges, and forgets them. An error names the object. */
tw_status puller_run(puller *p, tw_error *error);

/* The bytes must lie within the object. */
tw_status puller_read(puller *p, uint64_t object, uint64_t offset, size_t size, void *to,
                      tw_error *error);
