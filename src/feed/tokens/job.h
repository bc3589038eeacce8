/* What it takes to make a batch of token rows: the batch's plan, what all threads share, and what
 * each thread has for itself. */
#pragma once

#include "feed/batch.h"
#include "feed/tokens/plan.h"

typedef struct planned_row {
    uint32_t source;
    uint32_t first_part; /* among its source's */
    uint32_t end_part;
} planned_row;

/* One batch on its way. Its arrays have an element for each source. */
typedef struct token_job {
    buffer rows;
    buffer *parts;
    uint32_t padding;       /* rows that only even out the ranks */
    supply_cursor *cursors; /* after these rows */

    /* Assembling sets these. */
    tw_batch *batch;
    uint64_t *tokens;
    uint64_t truncated_tokens;
} token_job;

/* A source whose tokens the engine reads in place. */
typedef struct placed_source {
    bool is_used;
    route route;
    slicer slicer;
    tw_transfer_stats counted; /* of any source: what it had cost before the loader opened */
} placed_source;

/* What the threads share. */
typedef struct token_feed {
    token_plan plan;
    engine engine;
    batch_pool *pool;
    placed_source *placed;
    uint64_t vocabulary;
    int64_t pad_token;
} token_feed;

/* One thread's own. Start it with the first two fields. */
typedef struct assembler {
    token_feed *feed;
    unsigned lane;
    tw_reader **readers; /* for each source */
    buffer *ranges;      /* for each source, with targets in `staged` */
    buffer copies;       /* ranges of `staged` that the host has filled */
    buffer staged;
    buffer runs;
    buffer edges;   /* where each segment starts, an int32_t each */
    buffer learned; /* one part's mask */
    buffer front;   /* the batch's small arrays, as they lie in its memory */
    uint32_t longest;

    /* On a GPU. */
    shared_memory pinned;
    device_memory on_gpu;
    void *stream;
} assembler;
