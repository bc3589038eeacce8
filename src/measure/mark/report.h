/* What mark has seen of a GPU so far, and the record that follows from it. */
#pragma once

#include "base/buffer.h"
#include "gpu/monitor.h"
#include "measure/mark/tests.h"
#include "record/record.h"

typedef struct mark_sample {
    double work; /* as a test's `prepare` counts it */
    double seconds;
} mark_sample;

typedef struct mark_result {
    buffer warm_up;  /* of mark_sample */
    buffer samples;  /* of mark_sample */
    buffer readings; /* of gpu_reading, taken during `samples` */
    bool settled;
    bool verified;
    double worst_error;
    tw_error error;
} mark_result;

typedef struct mark_results {
    gpu_reading before; /* with no context of ours on the GPU */
    gpu_reading after;
    int blas_version;
    tw_error error; /* what kept all tests from running */
    mark_result tests[MARK_TEST_COUNT];
} mark_results;

/* Fills in the figures, the flags, the notes and the status. */
void mark_report(json_t *record, const mark_results *results);
