/* A sample's label is the place of its first folder among those folders' names, as torchvision's
 * ImageFolder numbers them. A folder's samples are neighbours in key order, so labels are kept by
 * the run. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

typedef struct label_run {
    uint32_t first; /* sample */
    int32_t label;  /* -1 for samples in no folder */
} label_run;

/* Starts as zeros. */
typedef struct labels {
    buffer runs;
    uint32_t folders;

    /* Until labels_finish. */
    uint32_t samples;
    buffer names;  /* each run's folder, terminated */
    buffer starts; /* where each run's name starts, a size_t */
} labels;

/* Takes each sample's name, in key order. It fits dataset_request's `visit`. */
tw_status labels_add(void *context, slice name, tw_error *error);

tw_status labels_finish(labels *l, tw_error *error);
void labels_free(labels *l);

static inline int64_t labels_of(const labels *l, uint32_t sample)
{
    const label_run *run = BUFFER_ITEMS(l->runs, label_run);
    for (size_t count = BUFFER_COUNT(l->runs, label_run); count > 1; count -= count / 2) {
        run += run[count / 2].first <= sample ? count / 2 : 0;
    }
    return run->label;
}
