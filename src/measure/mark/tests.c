#include "measure/mark/tests.h"

#include "base/threads.h"
#include "measure/mark/fp8.h"
#include "measure/mark/stress.h"

enum {
    FP16,
    BF16,
    COPY,
    TO_GPU,
    TO_HOST,
    FP8,
    MEMORY,
    BURN
};
enum {
    SOURCE,
    TARGET
};

#define SLAB_WORDS (MIB / sizeof(uint64_t))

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
    TRY(mark_bench_allocate(b, 2, size, error));
    visit_pattern(b, kind, false, NULL);
    TRY(mark_bench_upload(b, SOURCE, size, error));
    visit_pattern(b, -kind, false, NULL);
    TRY(mark_bench_upload(b, TARGET, size, error));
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

static bool wants_memory(const mark_options *options)
{
    return options->memory;
}

static bool wants_burn(const mark_options *options)
{
    return options->burn_s > 0;
}

const mark_test mark_tests[MARK_TEST_COUNT] = {
    [FP16] = {"fp16_tflops", "FP16 product", "TFLOPS", true, product_prepare, product_queue,
              product_check},
    [BF16] = {"bf16_tflops", "BF16 product", "TFLOPS", true, product_prepare, product_queue,
              product_check, .bfloat = true},
    [COPY] = {"copy_gb_per_s", "copy in the GPU", "GB/s", false, prepare_copy, queue_copy,
              check_copy},
    [TO_GPU] = {"host_to_gpu_gb_per_s", "host to GPU", "GB/s", false, prepare_copy, queue_to_gpu,
                check_copy},
    [TO_HOST] = {"gpu_to_host_gb_per_s", "GPU to host", "GB/s", false, prepare_copy, queue_to_host,
                 check_copy},
    [FP8] = {"fp8_tflops", "FP8 product", "TFLOPS", true, fp8_prepare, fp8_queue, fp8_check,
             .is_extra = true},
    [MEMORY] = {"memory_test_gb_per_s", "memory test", "GB/s", false, memory_test_prepare,
                memory_test_queue, memory_test_check, wants_memory},
    [BURN] = {"burn_tflops", "burn", "TFLOPS", true, burn_prepare, burn_queue, burn_check,
              wants_burn, .endures = true},
};
