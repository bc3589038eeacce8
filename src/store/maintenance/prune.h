/* Deleting old checkpoints, and freeing their space at a cost that follows what was deleted. */
#pragma once

#include "store/store.h"

/* Deletes objects in one commit, and notes them for the next sweep. A missing one is no error. Each
 * address ends in a zero byte. */
tw_status store_prune_all(tw_store *store, slice addresses, tw_error *error);

static inline tw_status store_prune(tw_store *store, const char *address, tw_error *error)
{
    return store_prune_all(store, (slice){address, strlen(address) + 1}, error);
}

/* Frees the segments that hold nothing any more. It copies nothing. What it cannot do now is left
 * to the next sweep, so it does not wait for a compaction, nor for an outage to end. `folder` is as
 * for tw_store_open. */
tw_status store_sweep(const char *folder, tw_error *error);
