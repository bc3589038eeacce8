#pragma once

#include "base/task.h"

/* The share of a segment that a thorough compaction leaves dead. */
#define COMPACT_THOROUGH_PERCENT 5

/* As that share, this copies nothing, and only removes the segments that are all dead. */
#define COMPACT_NO_COPY_PERCENT 100

typedef struct compact_result {
    uint64_t segments_removed;
    uint64_t freed_bytes;     /* their size, less the bytes copied */
    uint64_t segments_in_use; /* left for next time, since a reader or writer has them */
    uint64_t segments_in_quarantine;
    uint64_t segments_without_room; /* left with their dead bytes, since the disk is too full */
    bool busy;                      /* it has failed only because another compaction is running */
} compact_result;

/* Reclaims the space of deleted objects, and merges small segments. A segment is copied if over
 * `dead_percent` of it is dead. A damaged object is a problem of the task, and stays where it is.
 * A thorough compaction frees in place what it has no room to copy, so its caller must not read
 * through `store` meanwhile. */
tw_status store_compact(tw_store *store, unsigned dead_percent, task *t, compact_result *result,
                        tw_error *error);
