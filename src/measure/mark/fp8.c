/* The FP8 product: left × the transpose of right, from E4M3 to BF16. What Freivalds' check expects
 * is computed from the operands before they are sent, so it also covers their way to the GPU. */
#include "measure/mark/fp8.h"

#include "base/threads.h"

#include <math.h>

#define E4M3_VALUES 256
#define E4M3_LARGEST 0x7e
#define BLOCK_COLUMNS 256

typedef struct operand {
    matrices *m;
    uint8_t *elements;
    uint64_t seed;
    float value_of[E4M3_VALUES];
    uint8_t normal[HALF_VALUES];
} operand;

static void start_operand(operand *o)
{
    for (unsigned i = 0; i < E4M3_VALUES; i++) {
        int exponent = (int)(i >> 3 & 15);
        float size = ldexpf((float)((i & 7) | (exponent > 0 ? 8 : 0)), MAX(exponent, 1) - 10);
        o->value_of[i] = i & 0x80 ? -size : size;
    }
    for (size_t i = 0; i < HALF_VALUES; i++) {
        float value = o->m->value_of[o->m->normal[i]];
        unsigned bits = 0;
        while (bits < E4M3_LARGEST &&
               o->value_of[bits] + o->value_of[bits + 1] < 2 * fabsf(value)) {
            bits++;
        }
        o->normal[i] = (uint8_t)(value < 0 ? bits | 0x80 : bits);
    }
}

static tw_status fill_row(void *context, unsigned worker, size_t row, tw_error *error)
{
    const operand *o = context;
    uint64_t draws = 0;
    for (size_t i = 0, at = row * o->m->side; i < o->m->side; i++, at++) {
        draws = i % 4 == 0 ? mix64(o->seed + at) : draws >> 16;
        o->elements[at] = o->normal[draws % HALF_VALUES];
    }
    return TW_OK;
}

/* inner = the transpose of right × signs */
static tw_status apply_right(void *context, unsigned worker, size_t block, tw_error *error)
{
    const operand *o = context;
    size_t side = o->m->side;
    size_t first = block * BLOCK_COLUMNS;
    size_t count = MIN(side - first, BLOCK_COLUMNS);
    double sums[BLOCK_COLUMNS] = {0};
    for (size_t row = 0; row < side; row++) {
        for (size_t i = 0; i < count; i++) {
            sums[i] += o->value_of[o->elements[row * side + first + i]] * o->m->signs[row];
        }
    }
    memcpy(o->m->inner + first, sums, count * sizeof *sums);
    return TW_OK;
}

/* expected = left × inner */
static tw_status apply_left(void *context, unsigned worker, size_t row, tw_error *error)
{
    const operand *o = context;
    double sum = 0;
    for (size_t i = 0; i < o->m->side; i++) {
        sum += o->value_of[o->elements[row * o->m->side + i]] * o->m->inner[i];
    }
    o->m->expected[row] = sum;
    return TW_OK;
}

tw_status fp8_prepare(const mark_test *test, mark_bench *b, double *work, tw_error *error)
{
    uint64_t side = b->options.side;
    *work = 2 * (double)(side * side * side) / 1e12;
    TRY(blas_fp8_open(b->options.side, b->stream, &b->fp8, error));
    TRY(mark_bench_allocate(b, 3, sizeof(uint16_t) * side * side, error));
    b->matrices.side = b->options.side;
    b->matrices.bfloat = true;
    matrices_start(&b->matrices);
    operand o = {&b->matrices, (uint8_t *)b->host.host, mix64(RIGHT + 1)};
    start_operand(&o);
    parallel_for(side, thread_cores(), fill_row, &o, NULL);
    parallel_for(divide_up(side, BLOCK_COLUMNS), thread_cores(), apply_right, &o, NULL);
    TRY(mark_bench_upload(b, RIGHT, side * side, error));
    o.seed = mix64(LEFT + 1);
    parallel_for(side, thread_cores(), fill_row, &o, NULL);
    parallel_for(side, thread_cores(), apply_left, &o, NULL);
    TRY(mark_bench_upload(b, LEFT, side * side, error));
    /* Lest the product's place hold an earlier run's right result. */
    return mark_bench_upload(b, PRODUCT, sizeof(uint16_t) * side * side, error);
}

tw_status fp8_queue(mark_bench *b, tw_error *error)
{
    return blas_fp8_multiply(b->fp8, b->memory[LEFT], b->memory[RIGHT], b->memory[PRODUCT], error);
}

tw_status fp8_check(const mark_test *test, mark_bench *b, tw_error *error)
{
    void *host = b->host.host;
    TRY(gpu_copy_to_host(host, b->memory[PRODUCT],
                         sizeof(uint16_t) * b->options.side * b->options.side, error));
    return matrices_check_product(&b->matrices, host, &b->worst_error, error);
}
