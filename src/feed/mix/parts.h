/* The sources of a mix of samples, each behind a loader of its own.
 *
 * Such a loader reads, shuffles, shares and decodes its source as it would alone, and its epochs
 * are the mix's passes over that source. The mix takes its batches apart. */
#pragma once

#include "feed/order/weights.h"
#include "feed/sample_loader.h"

typedef struct mix_part {
    sample_loader *loader;
    unsigned *columns; /* its batches' own, for each of the mix's */

    /* Of the thread that plans. A skipped sample takes a turn as any other does. */
    tw_batch *batch; /* that is being taken apart, or NULL */
    uint32_t taken;  /* of that batch's samples, or before the first of the next one's */
} mix_part;

/* Zeros may be closed too. */
typedef struct mix_parts {
    weights weights;
    mix_part *parts;
    schema columns; /* that all have */
    bool has_labels;
    bool has_own_keys; /* some source's keys are not its table's */
    buffer warning;
} mix_parts;

tw_status parts_open(mix_parts *m, const loader_request *request, tw_error *error);
void parts_close(mix_parts *m);
