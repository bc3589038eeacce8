#include "measure/mark/matrices.h"

#include "base/threads.h"

#include <math.h>

#define ZERO_SHARE_MAX 0.01
#define VARIANCE_MIN 0.8
#define VARIANCE_MAX 1.25

/* A row's rounding errors add up to a deviation of about 0.43 × side × the unit roundoff. This is
 * 14 of those, which leaves room for a kernel that rounds partial sums too. */
#define ROUNDOFFS_ALLOWED 6

static int fraction_bits(const matrices *m)
{
    return m->bfloat ? 7 : 10;
}

static float decode(const matrices *m, unsigned bits)
{
    int shift = fraction_bits(m);
    int top = 0x7fff >> shift;
    int exponent = (int)(bits >> shift) & top;
    unsigned fraction = (bits & ((1U << shift) - 1)) | (exponent > 0 ? 1U << shift : 0);
    float size =
        exponent == top ? NAN : ldexpf((float)fraction, MAX(exponent, 1) - top / 2 - shift);
    return bits & 0x8000 ? -size : size;
}

/* The bits of positive numbers are in the order of their values. */
static uint16_t encode(const matrices *m, double value)
{
    unsigned bits = 0;
    for (unsigned step = 0x4000; step > 0; step /= 2) {
        bits += m->value_of[bits + step] <= fabs(value) ? step : 0;
    }
    bits += m->value_of[bits + 1] - fabs(value) < fabs(value) - m->value_of[bits];
    return (uint16_t)(value < 0 ? bits | 0x8000 : bits);
}

static double uniform(uint64_t seed)
{
    return ldexp((double)(mix64(seed + 1) >> 11) + 0.5, -53);
}

void matrices_start(matrices *m)
{
    for (size_t i = 0; i < m->side; i++) {
        m->signs[i] = mix64(~i) & 1 ? 1 : -1;
    }
    for (unsigned i = 0; i < HALF_VALUES; i++) {
        m->value_of[i] = decode(m, i);
    }
    for (uint64_t i = 0; i < HALF_VALUES; i += 2) {
        m->normal[i] = encode(m, sqrt(-2 * log(uniform(i))) * cos(2 * M_PI * uniform(i + 1)));
        m->normal[i + 1] = m->normal[i] ^ 0x8000;
    }
}

typedef struct filling {
    const matrices *m;
    uint64_t seed;
    uint16_t *matrix;
} filling;

static tw_status fill_row(void *context, unsigned worker, size_t row, tw_error *error)
{
    const filling *f = context;
    uint64_t draws = 0;
    for (size_t i = 0, at = row * f->m->side; i < f->m->side; i++, at++) {
        draws = i % 4 == 0 ? mix64(f->seed + at) : draws >> 16;
        f->matrix[at] = f->m->normal[draws % HALF_VALUES];
    }
    return TW_OK;
}

void matrices_fill(const matrices *m, uint64_t seed, uint16_t *matrix)
{
    filling f = {m, mix64(seed), NULL};
    f.matrix = matrix;
    parallel_for(m->side, thread_cores(), fill_row, &f, NULL);
}

typedef struct applying {
    const matrices *m;
    const uint16_t *matrix;
    const double *vector;
    double *result;
    uint64_t zeros[THREADS_MAX];
    double squares[THREADS_MAX];
} applying;

static tw_status apply_row(void *context, unsigned worker, size_t row, tw_error *error)
{
    applying *a = context;
    const uint16_t *elements = a->matrix + row * a->m->side;
    double sum = 0;
    double squares = 0;
    uint64_t zeros = 0;
    for (size_t i = 0; i < a->m->side; i++) {
        double value = a->m->value_of[elements[i]];
        sum += value * a->vector[i];
        squares += value * value;
        zeros += (elements[i] & 0x7fff) == 0;
    }
    a->result[row] = sum;
    a->squares[worker] += squares;
    a->zeros[worker] += zeros;
    return TW_OK;
}

static tw_status apply_operand(applying a, tw_error *error)
{
    parallel_for(a.m->side, thread_cores(), apply_row, &a, NULL);
    double count = (double)a.m->side * a.m->side;
    double zero_share = 0;
    double variance = 0;
    for (size_t i = 0; i < THREADS_MAX; i++) {
        zero_share += (double)a.zeros[i] / count;
        variance += a.squares[i] / count;
    }
    if (zero_share > ZERO_SHARE_MAX || !(variance >= VARIANCE_MIN && variance <= VARIANCE_MAX)) {
        return fail(error, TW_CORRUPT,
                    "an operand on the GPU is not as it was sent: %.0f%% of it is zeros, and its "
                    "variance is %.2f instead of 1",
                    100 * zero_share, variance);
    }
    return TW_OK;
}

tw_status matrices_check_right(matrices *m, const uint16_t *right, tw_error *error)
{
    return apply_operand((applying){m, right, m->signs, .result = m->inner}, error);
}

tw_status matrices_check_left(matrices *m, const uint16_t *left, tw_error *error)
{
    return apply_operand((applying){m, left, m->inner, .result = m->expected}, error);
}

tw_status matrices_check_product(matrices *m, const uint16_t *product, double *worst,
                                 tw_error *error)
{
    applying a = {m, product, m->signs, .result = m->found};
    parallel_for(m->side, thread_cores(), apply_row, &a, NULL);
    double allowed = ldexp((double)ROUNDOFFS_ALLOWED * m->side, -fraction_bits(m) - 1);
    unsigned wrong = 0;
    *worst = 0;
    for (size_t i = 0; i < m->side; i++) {
        double share = fabs(m->found[i] - m->expected[i]) / allowed;
        wrong += !(share <= 1);
        *worst = fmax(*worst, share);
    }
    return wrong == 0 ? TW_OK
                      : fail(error, TW_CORRUPT, "the product is wrong in %u of its %u rows", wrong,
                             m->side);
}
