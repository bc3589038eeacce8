/* Applying the buckets' lifecycle rules. */
#pragma once

#include "store/store.h"

typedef struct expire_result {
    uint64_t removed; /* objects, versions, delete markers and uploads */
    uint64_t bytes;
} expire_result;

/* Deletes what is due at `now_s`, a page of rows to a commit, and adds to `*result`. Several nodes
 * may do so at once. Snapshots keep what they show. */
tw_status store_apply_lifecycle(tw_store *store, int64_t now_s, task *t, expire_result *result,
                                tw_error *error);
