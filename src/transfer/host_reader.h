/* One thread's reads from any dataset into host memory. */
#pragma once

#include "transfer/route.h"
#include "transfer/slices.h"

/* Zeros may be closed too. It must not move while it is open. */
typedef struct host_reader {
    engine engine;
    route route;
    buffer ranges; /* for host_reader_run */
    slicer slicer;
    uint64_t sliced; /* the object that `slicer` has, plus 1 */
} host_reader;

tw_status host_reader_open(host_reader *p, const dataset *d, interrupter stop, tw_error *error);

/* The same for the user of an engine, whose budget and interrupter it takes. */
tw_status host_reader_open_beside(host_reader *p, const dataset *d, engine *e, tw_error *error);
void host_reader_close(host_reader *p);

/* Reads the ranges, and forgets them. An error names the object. */
tw_status host_reader_run(host_reader *p, tw_error *error);

/* The bytes must lie within the object. */
tw_status host_reader_read_many(host_reader *p, uint64_t object, const tw_range *ranges,
                                size_t count, tw_error *error);
tw_status host_reader_read(host_reader *p, uint64_t object, uint64_t offset, size_t size, void *to,
                           tw_error *error);
