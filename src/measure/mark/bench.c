#include "measure/mark/bench.h"

#include <inttypes.h>

tw_status mark_bench_allocate(mark_bench *b, size_t count, uint64_t size, tw_error *error)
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
    blas_fp8_close(b->fp8);
    b->fp8 = NULL;
    screen_close(&b->screen);
    while (b->chunk_count > 0) {
        gpu_free(b->chunks[--b->chunk_count].address);
    }
    b->passes = b->compared_bytes = b->mismatches = 0;
}

tw_status mark_bench_upload(mark_bench *b, size_t index, uint64_t size, tw_error *error)
{
    TRY(gpu_copy_to_device(b->memory[index], b->host.host, size, b->stream, error));
    return gpu_stream_wait(b->stream, error);
}

static uint64_t matrix_bytes(const mark_bench *b)
{
    return sizeof(uint16_t) * b->options.side * b->options.side;
}

tw_status product_prepare(const mark_test *test, mark_bench *b, double *work, tw_error *error)
{
    double side = b->options.side;
    *work = 2 * side * side * side / 1e12;
    b->matrices.side = b->options.side;
    b->matrices.bfloat = test->bfloat;
    TRY(blas_open(b->stream, &b->blas, &b->blas_version, error));
    TRY(mark_bench_allocate(b, 3, matrix_bytes(b), error));
    matrices_start(&b->matrices);
    /* The product's place gets such numbers too, lest it hold an earlier run's right result. */
    for (size_t i = LEFT; i <= PRODUCT; i++) {
        matrices_fill(&b->matrices, i + 1, (void *)b->host.host);
        TRY(mark_bench_upload(b, i, matrix_bytes(b), error));
    }
    return TW_OK;
}

tw_status product_queue(mark_bench *b, tw_error *error)
{
    return blas_multiply(b->blas, b->matrices.bfloat, b->options.side, b->memory[LEFT],
                         b->memory[RIGHT], b->memory[PRODUCT], error);
}

tw_status product_check(const mark_test *test, mark_bench *b, tw_error *error)
{
    void *host = b->host.host;
    TRY(gpu_copy_to_host(host, b->memory[RIGHT], matrix_bytes(b), error));
    TRY(matrices_check_right(&b->matrices, host, error));
    TRY(gpu_copy_to_host(host, b->memory[LEFT], matrix_bytes(b), error));
    TRY(matrices_check_left(&b->matrices, host, error));
    TRY(gpu_copy_to_host(host, b->memory[PRODUCT], matrix_bytes(b), error));
    return matrices_check_product(&b->matrices, host, &b->worst_error, error);
}
