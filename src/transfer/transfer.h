/* The handle behind tw_read and tw_write. */
#pragma once

#include "transfer/engine.h"

struct tw_transfer {
    engine engine;
    char *store_folder; /* NULL for the default */

    /* Opened by the first write to the store, so that many writes share a segment. */
    tw_store *store;
    tw_writer *writer;
};

/* Has this thread's long waits ask the transfer's `interrupted`, if it has one. Each public call
 * that may wait starts with this, and gives the result to interrupt_watch before it returns. */
interrupter transfer_watch(engine *e);

tw_status transfer_open_writer(tw_transfer *t, tw_error *error);

/* folder.c. Appends the names right under a folder, in no order and each with a NUL. Those of
 * folders end in '/'. There are none under what a first write would create: a folder, a prefix, a
 * store, or a store's bucket. Whatever else hides the names is an error, a missing S3 bucket too.
 */
tw_status transfer_list(tw_transfer *t, const char *address, buffer *names, tw_error *error);

/* Deletes a file or an object, durably. One that is not there is no error. */
tw_status transfer_remove(tw_transfer *t, const char *address, tw_error *error);

/* Frees the store's segments that hold nothing any more, unless a compaction is at work. */
tw_status transfer_sweep_store(tw_transfer *t, tw_error *error);
