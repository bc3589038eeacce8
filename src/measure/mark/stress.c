/* The two tests that look for wrong bits. Both compare on the GPU, so it never waits for the host.
 *
 * The burn repeats the FP16 product, which cuBLAS computes the same way each time. It compares each
 * result with the first, and checks the last on the host.
 *
 * The test of memory takes all that is free. Each pass checks the pattern of the pass before, in
 * all of it, and then writes the next. So a write that lands at the wrong address shows too. */
#include "measure/mark/stress.h"

#include <inttypes.h>

#define CHUNK_BYTES GIB
#define CHUNK_MIN_BYTES (2 * MIB)
#define SPARE_BYTES (64 * MIB) /* for the driver */

tw_status burn_prepare(const mark_test *test, mark_bench *b, double *work, tw_error *error)
{
    b->compared_bytes = sizeof(uint16_t) * b->options.side * b->options.side;
    TRY(screen_open(&b->screen, b->gpu, b->stream, error));
    TRY(product_prepare(test, b, work, error));
    TRY(gpu_allocate(b->compared_bytes, &b->memory[REFERENCE], error));
    TRY(blas_multiply(b->blas, false, b->options.side, b->memory[LEFT], b->memory[RIGHT],
                      b->memory[REFERENCE], error));
    return gpu_stream_wait(b->stream, error);
}

tw_status burn_queue(mark_bench *b, tw_error *error)
{
    b->passes++;
    TRY(product_queue(b, error));
    return screen_compare(&b->screen, b->memory[PRODUCT], b->memory[REFERENCE], b->compared_bytes,
                          error);
}

static tw_status judge(mark_bench *b, const char *what, tw_error *error)
{
    TRY(screen_count(&b->screen, &b->mismatches, error));
    return b->mismatches == 0
               ? TW_OK
               : fail(error, TW_CORRUPT,
                      "words of 8 bytes had wrong bits %" PRIu64 " times in %" PRIu64 " %s",
                      b->mismatches, b->passes, what);
}

tw_status burn_check(const mark_test *test, mark_bench *b, tw_error *error)
{
    TRY(judge(b, "products", error));
    return product_check(test, b, error);
}

/* In turn: random bits, their opposite, zeros, and ones. */
static screen_pattern pattern_of(uint64_t pass, const memory_chunk *c)
{
    return (screen_pattern){mix64(pass / 4) + c->address / sizeof(uint64_t),
                            pass % 4 < 2 ? UINT64_MAX : 0, pass % 2 ? UINT64_MAX : 0};
}

static tw_status visit_chunks(mark_bench *b, __typeof__(screen_write) *visit, tw_error *error)
{
    for (const memory_chunk *c = b->chunks; c < b->chunks + b->chunk_count; c++) {
        TRY(visit(&b->screen, c->address, c->size, pattern_of(b->passes, c), error));
    }
    return TW_OK;
}

tw_status memory_test_prepare(const mark_test *test, mark_bench *b, double *work, tw_error *error)
{
    uint64_t left = 0;
    TRY(screen_open(&b->screen, b->gpu, b->stream, error));
    TRY(screen_free_bytes(&left, error));
    left -= MIN(left, SPARE_BYTES);
    for (uint64_t size = CHUNK_BYTES;
         size >= CHUNK_MIN_BYTES && b->chunk_count < MEMORY_CHUNKS_MAX;) {
        memory_chunk c = {0, size};
        if (size <= left && gpu_allocate(size, &c.address, NULL) == TW_OK) {
            b->chunks[b->chunk_count++] = c;
            b->compared_bytes += size;
            left -= size;
        } else {
            size /= 2;
        }
    }
    if (b->chunk_count == 0) {
        return fail(error, TW_NO_MEMORY, "no memory is free");
    }
    *work = 2 * (double)b->compared_bytes / 1e9;
    TRY(visit_chunks(b, screen_write, error));
    return gpu_stream_wait(b->stream, error);
}

tw_status memory_test_queue(mark_bench *b, tw_error *error)
{
    TRY(visit_chunks(b, screen_check, error));
    b->passes++;
    return visit_chunks(b, screen_write, error);
}

tw_status memory_test_check(const mark_test *test, mark_bench *b, tw_error *error)
{
    TRY(visit_chunks(b, screen_check, error));
    b->passes++;
    return judge(b, "passes", error);
}
