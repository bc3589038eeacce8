#pragma once

#include "base/task.h"

typedef enum check_mode {
    CHECK_ONLY,
    /* Rebuilds a lost or damaged catalog, and takes in segments that it does not know. Moves
     * damaged objects to the quarantine, so that an import copies them again, and restores those
     * whose bytes are back. It refuses a store that shows no segment at all. */
    CHECK_REPAIR,
    /* The same without that refusal, and then empties the quarantine. */
    CHECK_DISCARD,
} check_mode;

typedef struct check_result {
    bool rebuilt;         /* the catalog, from the segments */
    uint64_t removed;     /* damaged objects */
    uint64_t restored;    /* from the quarantine, or from segments that were unknown */
    uint64_t quarantined; /* objects that are there at the end */
} check_result;

/* Verifies the catalog, every object and the segments' own descriptions; each damaged object is a
 * problem of the task. `folder` is as for tw_store_open. */
tw_status store_check(const char *folder, check_mode mode, task *t, check_result *result,
                      tw_error *error);
