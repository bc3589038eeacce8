/* Ranged reads of one object, or of all that a listing has found, by all lanes at once. */
#pragma once

#include "transfer/route.h"
#include "transfer/slices.h"
#include "transfer/transfer.h"

struct tw_object {
    engine *engine;
    dataset *dataset;
    route route;
    slicer slicer;

    /* The read in hand. */
    buffer ranges;
    buffer jobs; /* where each job's ranges end, a size_t */
    bool is_short;
    uint64_t slot_bytes; /* 0, unless the lanes need larger slots than usual */
};

/* The transfer supplies the request's `store` and `stop`. */
tw_status objects_open(tw_transfer *transfer, dataset_request request, tw_object **opened,
                       tw_error *error);

/* Reads now or later. The bytes must lie within the object of that number. */
tw_status objects_queue(tw_object *o, uint64_t number, uint64_t offset, uint64_t size,
                        uint64_t target, tw_error *error);

/* Given TW_OK, reads what is queued. Otherwise forgets it, and returns that status. */
tw_status objects_finish(tw_object *o, tw_status status, tw_error *error);
