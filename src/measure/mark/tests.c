#include "measure/mark/tests.h"

#include "base/threads.h"

#include <inttypes.h>

enum {
    FP16,
    BF16,
    COPY,
    TO_GPU,
    TO_HOST
};
enum {
    LEFT,
    RIGHT,
    PRODUCT
};
enum {
    SOURCE,
    TARGET
};

#define SLAB_WORDS (MIB / sizeof(uint64_t))

static tw_status allocate(mark_bench *b, size_t count, uint64_t size, tw_error *error)
{
    for (size_t i = 0; i < count; i++) {
        tw_status status = gpu_allocate(size, &b->memory[i], error);
        if (status != TW_OK) {
            error_prefix(error, "it needs %" PRIu64 " MiB", divide_up(count * size, MIB));
            return status;
        }
    }
    return TW_OK;
}

void mark_bench_clear(mark_bench *b)
{
    for (size_t i = 0; i < COUNT_OF(b->memory); i++) {
        gpu_free(b->memory[i]);
        b->memory[i] = 0;
    }
    blas_close(b->blas);
    b->blas = NULL;
}

static tw_status upload(mark_bench *b, size_t index, uint64_t size, tw_error *error)
{
    TRY(gpu_copy_to_device(b->memory[index], b->host.host, size, b->stream, error));
    return gpu_stream_wait(b->stream, error);
}

static uint64_t matrix_bytes(const mark_bench *b)
{
    return sizeof(uint16_t) * b->options.side * b->options.side;
}

static tw_status prepare_product(const mark_test *test, mark_bench *b, double *work,
                                 tw_error *error)
{
    double side = b->options.side;
    *work = 2 * side * side * side / 1e12;
    b->matrices.side = b->options.side;
    b->matrices.bfloat = test == &mark_tests[BF16];
    TRY(blas_open(b->stream, &b->blas, &b->blas_version, error));
    TRY(allocate(b, 3, matrix_bytes(b), error));
    matrices_start(&b->matrices);
    /* The product's place gets such numbers too, lest it hold an earlier run's right result. */
    for (size_t i = LEFT; i <= PRODUCT; i++) {
        matrices_fill(&b->matrices, i + 1, (void *)b->host.host);
        TRY(upload(b, i, matrix_bytes(b), error));
    }
    return TW_OK;
}

static tw_status queue_product(mark_bench *b, tw_error *error)
{
    return blas_multiply(b->blas, b->matrices.bfloat, b->options.side, b->memory[LEFT],
                         b->memory[RIGHT], b->memory[PRODUCT], error);
}

static tw_status check_product(const mark_test *test, mark_bench *b, tw_error *error)
{
    void *host = b->host.host;
    TRY(gpu_copy_to_host(host, b->memory[RIGHT], matrix_bytes(b), error));
    TRY(matrices_check_right(&b->matrices, host, error));
    TRY(gpu_copy_to_host(host, b->memory[LEFT], matrix_bytes(b), error));
    TRY(matrices_check_left(&b->matrices, host, error));
    TRY(gpu_copy_to_host(host, b->memory[PRODUCT], matrix_bytes(b), error));
    return matrices_check_product(&b->matrices, host, &b->worst_error, error);
}

typedef struct pattern {
    uint64_t *words;
    size_t count;
    uint64_t seed;
    bool compares;
} pattern;

static tw_status visit_slab(void *context, unsigned worker, size_t slab, tw_error *error)
{
    const pattern *p = context;
    for (size_t i = slab * SLAB_WORDS; i < MIN(p->count, (slab + 1) * SLAB_WORDS); i++) {
        if (!p->compares) {
            p->words[i] = mix64(p->seed + i);
        } else if (p->words[i] != mix64(p->seed + i)) {
            return fail(error, TW_CORRUPT, "the copy is wrong near byte %zu", i * sizeof(uint64_t));
        }
    }
    return TW_OK;
}

/* Fills the host's memory with a pattern, or compares it with one. */
static tw_status visit_pattern(mark_bench *b, ptrdiff_t number, bool compares, tw_error *error)
{
    pattern p = {(void *)b->host.host, b->options.copy_bytes / sizeof(uint64_t),
                 mix64((uint64_t)number), compares};
    return parallel_for(divide_up(p.count, SLAB_WORDS), thread_cores(), visit_slab, &p, error);
}

/* Leaves the test's own pattern where the copy starts, and another where it ends. */
static tw_status prepare_copy(const mark_test *test, mark_bench *b, double *work, tw_error *error)
{
    ptrdiff_t kind = test - mark_tests;
    uint64_t size = b->options.copy_bytes;
    *work = (double)size * (kind == COPY ? 2 : 1) / 1e9;
    TRY(allocate(b, 2, size, error));
    visit_pattern(b, kind, false, NULL);
    TRY(upload(b, SOURCE, size, error));
    visit_pattern(b, -kind, false, NULL);
    TRY(upload(b, TARGET, size, error));
    return kind == TO_GPU ? visit_pattern(b, kind, false, error) : TW_OK;
}

static tw_status queue_copy(mark_bench *b, tw_error *error)
{
    return gpu_queue_copy(b->memory[TARGET], b->memory[SOURCE], b->options.copy_bytes, b->stream,
                          error);
}

static tw_status queue_to_gpu(mark_bench *b, tw_error *error)
{
    return gpu_copy_to_device(b->memory[TARGET], b->host.host, b->options.copy_bytes, b->stream,
                              error);
}

static tw_status queue_to_host(mark_bench *b, tw_error *error)
{
    return gpu_queue_copy_to_host(b->host.host, b->memory[SOURCE], b->options.copy_bytes, b->stream,
                                  error);
}

static tw_status check_copy(const mark_test *test, mark_bench *b, tw_error *error)
{
    if (test != &mark_tests[TO_HOST]) {
        TRY(gpu_copy_to_host(b->host.host, b->memory[TARGET], b->options.copy_bytes, error));
    }
    return visit_pattern(b, test - mark_tests, true, error);
}

const mark_test mark_tests[MARK_TEST_COUNT] = {
    [FP16] = {"fp16_tflops", "FP16 product", "TFLOPS", true, prepare_product, queue_product,
              check_product},
    [BF16] = {"bf16_tflops", "BF16 product", "TFLOPS", true, prepare_product, queue_product,
              check_product},
    [COPY] = {"copy_gb_per_s", "copy in the GPU", "GB/s", false, prepare_copy, queue_copy,
              check_copy},
    [TO_GPU] = {"host_to_gpu_gb_per_s", "host to GPU", "GB/s", false, prepare_copy, queue_to_gpu,
                check_copy},
    [TO_HOST] = {"gpu_to_host_gb_per_s", "GPU to host", "GB/s", false, prepare_copy, queue_to_host,
                 check_copy},
};
