/* Filling a local store's catalog from the segments' directories, with the latest record of each
 * key. A segment with bytes that no record accounts for gets a row in the quarantine. */
#pragma once

#include "base/task.h"
#include "store/store.h"

/* Builds a new catalog. The old one is kept under another name. Nobody else may have the store
 * open. */
tw_status salvage_rebuild(tw_store *store, task *t, tw_error *error);

/* Takes in the segments that the catalog does not know, such as those that were away when it was
 * rebuilt. Adds the number of keys that this brings back to `*restored`. */
tw_status salvage_adopt(tw_store *store, task *t, uint64_t *restored, tw_error *error);

/* How many segments that would take in. */
tw_status salvage_count_unknown(tw_store *store, size_t *count, tw_error *error);
