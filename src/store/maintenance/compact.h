#pragma once

#include "store/store.h"

/* The share of a segment that a thorough compaction leaves dead. */
#define COMPACT_THOROUGH_PERCENT 5

/* As that share, this copies nothing, and only removes the segments that are all dead. */
#define COMPACT_NO_COPY_PERCENT 100

/* Reclaims the space of deleted objects, and merges small segments. A segment is copied if over
 * `dead_percent` of it is dead. A damaged object is a problem of the task, and stays where it is.
 * A thorough compaction frees in place what it has no room to copy, so its caller must not read
 * through `store` meanwhile. */
tw_status store_compact(tw_store *store, unsigned dead_percent, task *t, compact_result *result,
                        tw_error *error);

/* Removes segments that the caller has proved unused, and reads no object's row. `dead` is an
 * ascending array of uint32_t. As compaction does, it spares pinned ones and collects garbage. */
tw_status store_remove_segments(tw_store *store, const buffer *dead, task *t,
                                compact_result *result, tw_error *error);
