/* A lane: one thread's share of an engine. It collects pieces, and gathers them once its paths have
 * brought their bytes within the device's reach. */
#pragma once

#include "gpu/gather.h"
#include "transfer/route.h"

#define LANE_FILES_MAX 32

struct lane {
    engine *engine;
    gatherer gatherer;
    shared_memory slot;      /* staging memory, which is pinned if there is a GPU */
    void *states[PATHS_MAX]; /* each path's, by its id */

    /* The job in hand. */
    route *route;
    range *ranges;
    uint32_t range_count;
    uint32_t piece_bytes;        /* on a GPU; 0 for the usual size */
    const path_ops *remote_path; /* for bytes that are in no local file */
    buffer totals;               /* each range's CRC register, a uint32_t */
    buffer parts;                /* those outside the kept chunks */
    buffer pieces;               /* for the next gather */
    buffer needs;                /* of file_span, for a file that is a cache */
    bool mismatched;
    bool gather_reads_files;
    open_file files[LANE_FILES_MAX];
    size_t file_count;
};

/* It may be closed after a failure too. */
tw_status lane_open(lane *l, engine *e, tw_error *error);
void lane_close(lane *l);

tw_status lane_open_slot(lane *l, tw_error *error);

/* Between jobs, makes it this large at least. */
tw_status lane_grow_slot(lane *l, uint64_t size, tw_error *error);

/* Has every path finish what was submitted to it. */
tw_status lane_finish_reads(lane *l, tw_error *error);

/* Finishes the reads, waits for the last gather, and starts the next. */
tw_status lane_send(lane *l, tw_error *error);
tw_status lane_wait(lane *l, tw_error *error);

/* Forgets the pieces and the spans, so that the paths can use their memory again. */
void lane_release(lane *l);

/* Sends, waits, and releases. */
tw_status lane_flush(lane *l, tw_error *error);

static inline source_link *lane_link(const lane *l)
{
    return &l->route->links[l - l->engine->lanes];
}

/* Puts the name of a range's sample before the message, and returns `status`. */
static inline tw_status lane_blame(const lane *l, uint32_t index, tw_status status, tw_error *error)
{
    return dataset_blame(l->route->dataset, l->ranges[index].sample, status, error);
}
