/* A sample's label is the place of its first folder among those folders' names, as torchvision's
 * ImageFolder numbers them. A folder's samples are neighbours in key order, so labels are kept by
 * the run. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#define LABEL_NO_FOLDER (-1)
#define LABEL_UNUSED (-2) /* of a run whose objects belong to no sample */

typedef struct label_run {
    uint64_t first; /* sample */
    int32_t label;
} label_run;

/* Starts as zeros. */
typedef struct labels {
    buffer runs; /* and one more, past the last sample */
    uint32_t folders;
    uint32_t *guide; /* the run of every 2^guide_shift-th sample, so a search is a step or two */
    unsigned guide_shift;
    buffer names;   /* each run's folder, terminated */
    buffer classes; /* where each label's name starts, a size_t */

    /* Until labels_finish. */
    uint64_t samples;
    size_t folder_size; /* of the last run */
    buffer starts;      /* where each run's name starts, a size_t */
} labels;

/* Takes each sample's name, in key order. */
tw_status labels_add(labels *l, slice name, tw_error *error);

/* Where only some objects begin a sample, folders with none of those get no label. `objects` has
 * them `stride` apart, and their folders are in key order. */
void labels_keep_used(labels *l, const uint64_t *objects, size_t stride, size_t count);

tw_status labels_finish(labels *l, tw_error *error);

/* Finished labels in a manifest's root. Reading fails the cursor if they are not sound. */
void labels_write(const labels *l, buffer *root);
tw_status labels_read(labels *l, cursor *root, tw_error *error);

void labels_free(labels *l);

/* NULL past the last. */
static inline const char *labels_name(const labels *l, uint32_t label)
{
    return label < l->folders ? l->names.data + BUFFER_ITEMS(l->classes, size_t)[label] : NULL;
}

static inline int64_t labels_of(const labels *l, uint64_t sample)
{
    const label_run *run = &BUFFER_ITEMS(l->runs, label_run)[l->guide[sample >> l->guide_shift]];
    while (run[1].first <= sample) {
        run++;
    }
    return run->label;
}
