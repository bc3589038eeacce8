/* What mark has seen of a GPU so far, and the record that follows from it. */
#pragma once

#include "base/buffer.h"
#include "gpu/watch.h"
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
    uint64_t passes, compared_bytes, mismatches; /* of a test that compares on the GPU */
    tw_error error;
} mark_result;

typedef struct mark_results {
    gpu_reading before; /* with no context of ours on the GPU */
    gpu_reading after;
    int numa_node; /* that the work ran on, or -1 */
    int blas_version;
    tw_error error; /* what kept all tests from running */
    mark_result tests[MARK_TEST_COUNT];
} mark_results;

/* Fills in the figures, the flags, the notes and the status. */
void mark_report(json_t *record, const mark_options *options, const mark_results *results);

/* Adds what happened during the run to a record that has its report. */
void mark_report_watch(json_t *record, const gpu_watch *w);
