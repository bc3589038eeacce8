/* What mark times. Each test prepares its data, queues one operation as often as it is asked to,
 * and then checks the result. */
#pragma once

#include "gpu/blas.h"
#include "measure/mark/matrices.h"
#include "measure/mark/options.h"

/* The thread that uses it has entered the GPU. */
typedef struct mark_bench {
    mark_options options;
    void *stream;
    shared_memory host; /* holds a matrix, or a copy's bytes */
    uint64_t memory[3];
    blas *blas;
    int blas_version;
    matrices matrices;
    double worst_error;
} mark_bench;

typedef struct mark_test mark_test;

struct mark_test {
    const char *metric;
    const char *name;
    const char *unit;
    bool multiplies;

    /* Gives one operation's work, in the unit times seconds. */
    tw_status (*prepare)(const mark_test *test, mark_bench *b, double *work, tw_error *error);
    tw_status (*queue)(mark_bench *b, tw_error *error);
    tw_status (*check)(const mark_test *test, mark_bench *b, tw_error *error); /* TW_CORRUPT */
};

#define MARK_TEST_COUNT 5
extern const mark_test mark_tests[MARK_TEST_COUNT];

/* Frees what a test has prepared. */
void mark_bench_clear(mark_bench *b);
