/* Inside the engine: a lane, and the paths that fill it. */
#pragma once

#include "base/io_queue.h"
#include "gpu/direct.h"
#include "gpu/gather.h"
#include "transfer/route.h"

#define LANE_FILES_MAX 32

/* Ranges are cut at the multiples of this in their file, so no part crosses a chunk's edge and
 * every part fits a slot. */
#define PART_BYTES MIB

typedef struct part {
    uint64_t offset;
    uint32_t file;
    uint32_t size;
    uint32_t range;
} part;

typedef struct open_file {
    uint32_t file;
    uint32_t range; /* one of its ranges, to name in an error */
    int fd;
    bool direct;
    void *cufile;
} open_file;

/* Parts of one file that lie close enough to be fetched as one. */
typedef struct span {
    open_file *file;
    uint64_t offset;
    uint64_t size;
    const part *parts;
    size_t part_count;
    uint32_t last_range; /* the one that reaches furthest */
} span;

struct lane {
    engine *engine;
    gatherer gatherer;

    /* The job in hand. */
    route *route;
    range *ranges;
    buffer totals; /* each range's CRC register, a uint32_t */
    buffer parts;  /* those outside the kept chunks */
    buffer pieces; /* for the next gather */
    buffer needs;  /* of file_span, for a file that is a cache */
    bool mismatched;
    open_file files[LANE_FILES_MAX];
    size_t file_count;

    /* `staged` and `host` */
    io_queue *queue;
    bool queue_tried;
    shared_memory slot;
    size_t slot_start; /* of what the next gather takes */
    size_t slot_used;
    buffer requests;
    buffer request_ranges; /* a uint32_t for each */
    buffer remote_reads;

    /* `gds` */
    direct_buffer scratch;
    size_t scratch_used;

    /* `rdma` */
    rdma_link link;
    bool by_rdma; /* the job in hand */
    bool rdma_failed;
    buffer window_spans;
    size_t window_used;

    /* `mapped`, outside the kept chunks */
    buffer pins;
    uint64_t pinned_bytes;
};

typedef struct path_ops {
    tw_path path;
    uint64_t gap_bytes; /* fetching this much that nobody wants beats a second fetch */
    uint64_t (*span_bytes)(const engine *e);

    /* Gives the address at which the span will be by the next gather, and says what to count it
     * as. It may flush the lane first. TW_UNSUPPORTED means that the file needs another path. */
    tw_status (*fetch)(lane *l, const span *s, uint64_t *address, counter *counted,
                       tw_error *error);
} path_ops;

extern const path_ops mapped_path, staged_path, cached_path, gds_path, remote_path, rdma_path;

/* Finishes the queued reads, waits for the last gather, and starts the next. */
tw_status lane_send(lane *l, tw_error *error);
tw_status lane_wait(lane *l, tw_error *error);

/* Sends, waits, and frees the slot, the scratch and the pins for reuse. */
tw_status lane_flush(lane *l, tw_error *error);

/* Puts the name of a range's sample before the message, and returns `status`. */
tw_status lane_blame(const lane *l, uint32_t range_index, tw_status status, tw_error *error);

void lane_close(lane *l);

tw_status staged_open_slot(lane *l, tw_error *error);

/* Takes `size` bytes of the slot, at a multiple of `unit`. It may flush the lane first. */
tw_status staged_take_slot(lane *l, size_t size, uint64_t unit, size_t *at, tw_error *error);

tw_status staged_finish_reads(lane *l, tw_error *error);
void staged_close(lane *l);

tw_status remote_finish_reads(lane *l, tw_error *error);

/* Sets `by_rdma`. */
tw_status rdma_begin_job(lane *l, tw_error *error);
tw_status rdma_finish_reads(lane *l, tw_error *error);

tw_status gds_open_scratch(lane *l, tw_error *error);

/* Says what a finished request counts as. `auto` gives up on a cuFile that bounces. */
counter gds_judge(engine *e, const direct_request *request);

void mapped_release(lane *l);

/* The gather kernel's work, on the CPU. */
void host_gather(const piece *pieces, size_t count, uint32_t *totals);
