#pragma once

#include "model.h"
#include "store/store.h"

/* Runs a seeded sequence of changes, failures and restarts in LIVE, and tells the model. */
void workload_run(uint64_t seed);

/* With small segments. */
tw_status open_small_store(const char *folder, tw_store **store, tw_error *error);

/* Appends their verified bytes. */
tw_status read_extents(const tw_store *store, slice extents, buffer *bytes, tw_error *error);
