/* What mark times. Each test prepares its data, queues one operation as often as it is asked to,
 * and then checks the result. */
#pragma once

#include "gpu/blas.h"
#include "gpu/blas_fp8.h"
#include "gpu/screen.h"
#include "measure/mark/matrices.h"
#include "measure/mark/options.h"

#define MEMORY_CHUNKS_MAX 512

/* The places in a bench's `memory`, during a product. */
enum {
    LEFT,
    RIGHT,
    PRODUCT,
    REFERENCE
};

typedef struct memory_chunk {
    uint64_t address, size;
} memory_chunk;

/* The thread that uses it has entered the GPU. */
typedef struct mark_bench {
    mark_options options;
    const gpu *gpu;
    void *stream;
    shared_memory host; /* holds a matrix, or a copy's bytes */
    uint64_t memory[REFERENCE + 1];
    blas *blas;
    int blas_version;
    matrices matrices;
    double worst_error;
    blas_fp8 *fp8;

    /* For the burn and the test of memory. */
    screen screen;
    memory_chunk chunks[MEMORY_CHUNKS_MAX];
    size_t chunk_count;
    uint64_t passes;
    uint64_t compared_bytes; /* in one pass */
    uint64_t mismatches;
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

    bool (*is_asked_for)(const mark_options *options); /* NULL for a test that always runs */
    bool bfloat;
    bool is_extra; /* the record is whole without it */
    bool endures;  /* it runs for the time of the burn, with no warm-up */
};

/* Frees what a test has prepared. */
void mark_bench_clear(mark_bench *b);

tw_status mark_bench_allocate(mark_bench *b, size_t count, uint64_t size, tw_error *error);
tw_status mark_bench_upload(mark_bench *b, size_t index, uint64_t size, tw_error *error);

/* The product in FP16 or BF16. */
tw_status product_prepare(const mark_test *test, mark_bench *b, double *work, tw_error *error);
tw_status product_queue(mark_bench *b, tw_error *error);
tw_status product_check(const mark_test *test, mark_bench *b, tw_error *error);
