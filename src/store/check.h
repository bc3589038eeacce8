#pragma once

#include "base/task.h"

typedef struct check_result {
    bool rebuilt;     /* the catalog, from the segments */
    uint64_t removed; /* damaged objects */
} check_result;

/* Verifies the catalog, every object and the segments' own descriptions; each damaged object is a
 * problem of the task. `repair` rebuilds a lost or damaged catalog, and deletes the damaged objects
 * so that an import copies them again. `folder` is as for tw_store_open. */
tw_status store_check(const char *folder, bool repair, task *t, check_result *result,
                      tw_error *error);
