/* Deleting old checkpoints, and freeing their space at a cost that follows what was deleted. */
#pragma once

#include "store/store.h"

/* Deletes an object, durably, and notes it for the next sweep. A missing one is no error. */
tw_status store_prune(tw_store *store, const char *address, tw_error *error);

/* Frees the segments that hold nothing any more. It copies nothing. What it cannot do now is left
 * to the next sweep, so it does not wait for a compaction, nor for an outage to end. `folder` is as
 * for tw_store_open. */
tw_status store_sweep(const char *folder, tw_error *error);
