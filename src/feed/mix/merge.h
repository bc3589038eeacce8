/* Copies runs of samples out of the sources' batches into one batch, on their device. */
#pragma once

#include "feed/mix/parts.h"

typedef struct sample_pick {
    tw_batch *batch; /* with a reference */
    uint32_t source;
    uint32_t first;
    uint32_t count; /* 0 for a skipped sample; then `first` counts on past the batch's own */
} sample_pick;

/* One thread's own. Start it with the first four fields. */
typedef struct merger {
    const mix_parts *parts;
    engine *engine;
    unsigned lane;
    batch_pool *pool;
    buffer ranges;
    buffer headers_at;     /* for each pick, where its batch's header is in `headers` */
    shared_memory headers; /* those of the sources' batches, and then the new one */
} merger;

/* There is one pick at least. The caller releases `*batch`, even after a failure. */
tw_status merge_picks(merger *m, const sample_pick *picks, size_t count, tw_batch **batch,
                      tw_error *error);
void merger_close(merger *m);
