/* What the path `host` shares with `staged`: reads into the lane's slot, and writes from it. */
#pragma once

#include "base/io_queue.h"
#include "transfer/lane.h"

#define STAGED_GAP_BYTES (16 * KIB)

typedef struct staged {
    io_queue *queue;
    bool queue_tried;
    size_t slot_start; /* of what the next gather takes */
    size_t slot_used;
    buffer requests;       /* of io_request */
    buffer request_ranges; /* a uint32_t for each */
    buffer remote_reads;   /* of object_read */
} staged;

uint64_t staged_span_bytes(const engine *e, const open_file *f);

/* Queues a read into `place`, or into the slot if that is NULL. */
tw_status staged_read(lane *l, staged *st, span *s, char *place, tw_error *error);

tw_status staged_finish(lane *l, void *state, tw_error *error);
void staged_release(lane *l, void *state);
void staged_close(void *state);
tw_status staged_write(void *state, const portion *p, const open_file *f, uint64_t offset,
                       tw_error *error);
