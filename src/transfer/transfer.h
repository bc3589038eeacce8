/* The handle behind tw_read and tw_write. */
#pragma once

#include "source/source.h"
#include "transfer/engine.h"

struct tw_transfer {
    engine engine;
    char *store_folder; /* NULL for the default */
    source_context sources;
};

/* Runs `work` on the items with up to `lanes` threads, which have entered the GPU. All but the
 * calling one run next to that GPU, and stay for the next call. */
tw_status transfer_run(engine *e, size_t count, unsigned lanes, parallel_fn *work, void *context,
                       tw_error *error);

/* Has this thread's long waits ask the transfer's `interrupted`, if it has one. Each public call
 * that may wait starts with this, and gives the result to interrupt_watch before it returns. */
interrupter transfer_watch(engine *e);
