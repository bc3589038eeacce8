/* The filter is a sinc under a Kaiser window, and the sound has silence on both sides.
 *
 * A *group* is eight neighbouring output samples, one in each lane of a vector. It has a *row* of
 * weights for each input sample that any of them weighs, so no sum runs across lanes. A *block* is
 * eight periods, whose groups share each row as it is loaded, and whose sums do not wait for each
 * other. */
#include "feed/media/polyphase.h"

#include "base/avx2.h"

#include <math.h>

#define LANES 8
#define BLOCK_PERIODS 8
#define KAISER_BETA 9
#define WEIGHTS_MAX_BYTES MIB

typedef float lanes __attribute__((vector_size(LANES * sizeof(float)), aligned(4)));

static size_t common_divisor(size_t a, size_t b)
{
    while (b > 0) {
        size_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* The modified Bessel function of order 0, by its series. */
static double bessel(double x)
{
    double sum = 1;
    double term = 1;
    for (int k = 1; term > 1e-10 * sum; k++) {
        term *= x * x / (4.0 * k * k);
        sum += term;
    }
    return sum;
}

/* The input sample that a group's first row weighs, in a period that starts `reach` early. */
static size_t first_input(const polyphase_filter *f, size_t group)
{
    return group * LANES * f->inputs / f->outputs;
}

static void weigh(const polyphase_filter *f, size_t output, double band, float *weights)
{
    double centre = (double)(output * f->inputs) / (double)f->outputs + (double)f->reach -
                    (double)first_input(f, output / LANES);
    double total = 0;
    for (size_t row = 0; row < f->rows; row++) {
        double angle = M_PI * band * ((double)row - centre);
        double part = ((double)row - centre) / (double)f->reach;
        double window = fabs(part) < 1 ? bessel(KAISER_BETA * sqrt(1 - part * part)) : 0;
        total += weights[row * LANES] = (float)(angle == 0 ? window : window * sin(angle) / angle);
    }
    for (size_t row = 0; row < f->rows; row++) {
        weights[row * LANES] = (float)(weights[row * LANES] / total);
    }
}

static bool make_filter(polyphase_filter *f, int from_rate, int to_rate)
{
    size_t phases = (size_t)to_rate / common_divisor((size_t)from_rate, (size_t)to_rate);
    double band = fmin(FILTER_CUTOFF * to_rate / from_rate, 1);
    *f = (polyphase_filter){.outputs = phases * LANES / common_divisor(phases, LANES),
                            .reach = (size_t)ceil(FILTER_TAPS / band / 2),
                            .weights = f->weights};
    f->inputs = f->outputs * (size_t)from_rate / (size_t)to_rate;
    f->rows = 2 * f->reach + divide_up((LANES - 1) * f->inputs, f->outputs) + 1;
    size_t size = f->outputs * f->rows * sizeof(float);
    buffer_clear(&f->weights);
    float *weights = size <= WEIGHTS_MAX_BYTES ? buffer_extend(&f->weights, size) : NULL;
    if (!weights) {
        return false;
    }
    for (size_t i = 0; i < f->outputs; i++) {
        weigh(f, i, band, weights + i / LANES * f->rows * LANES + i % LANES);
    }
    f->from_rate = from_rate;
    f->to_rate = to_rate;
    return true;
}

static void add_silence(buffer *b, size_t count)
{
    void *added = buffer_extend(b, count * sizeof(float));
    if (added) {
        memset(added, 0, count * sizeof(float));
    }
}

bool polyphase_start(polyphase *p, int from_rate, int to_rate)
{
    polyphase_filter *f = p->filters;
    while (f < p->filters + FILTERS_KEPT && (f->from_rate != from_rate || f->to_rate != to_rate)) {
        f++;
    }
    if (f == p->filters + FILTERS_KEPT) {
        f = &p->filters[p->filters_made++ % FILTERS_KEPT];
        if (!make_filter(f, from_rate, to_rate)) {
            return false;
        }
    }
    p->filter = f;
    p->taken = p->given = 0;
    buffer_clear(&p->waiting);
    add_silence(&p->waiting, f->reach);
    return true;
}

/* Writes the first `room` samples of a block. */
static inline __attribute__((always_inline)) void
filter_block(const polyphase_filter *f, const float *input, float *output, size_t room)
{
    const lanes *weights = BUFFER_ITEMS(f->weights, lanes);
    for (size_t group = 0; group < f->outputs / LANES; group++, weights += f->rows) {
        const float *from = input + first_input(f, group);
        lanes sums[BLOCK_PERIODS] = {0};
        for (size_t row = 0; row < f->rows; row++) {
#pragma GCC unroll 8
            for (size_t period = 0; period < BLOCK_PERIODS; period++) {
                sums[period] += weights[row] * from[period * f->inputs + row];
            }
        }
#pragma GCC unroll 8
        for (size_t period = 0; period < BLOCK_PERIODS; period++) {
            size_t at = period * f->outputs + group * LANES;
            lanes sum = sums[period];
            if (at + LANES <= room) {
                *(lanes *)(output + at) = sum;
            } else if (at < room) {
                memcpy(output + at, &sum, (room - at) * sizeof *output);
            }
        }
    }
}

FOR_AVX2 static void filter_block_avx2(const polyphase_filter *f, const float *input, float *output,
                                       size_t room)
{
    filter_block(f, input, output, room);
}

tw_status polyphase_run(polyphase *p, const float *input, size_t count, float *output, size_t room,
                        size_t *length, tw_error *error)
{
    const polyphase_filter *f = p->filter;
    size_t step = BLOCK_PERIODS * f->inputs;
    if (input) {
        buffer_append(&p->waiting, input, count * sizeof *input);
        p->taken += count;
    } else {
        add_silence(&p->waiting, step + f->rows);
        room = MIN(room, divide_up(p->taken * f->outputs, f->inputs) - p->given);
    }
    if (p->waiting.failed) {
        return fail_memory(error);
    }
    const float *from = BUFFER_ITEMS(p->waiting, float);
    size_t left = BUFFER_COUNT(p->waiting, float);
    size_t made = 0;
    for (; left >= step + f->rows && made < room; from += step, left -= step) {
        (HAS_AVX2() ? filter_block_avx2 : filter_block)(f, from, output + made, room - made);
        made = MIN(made + BLOCK_PERIODS * f->outputs, room);
    }
    p->waiting.size = left * sizeof *from;
    memmove(p->waiting.data, from, made > 0 ? p->waiting.size : 0);
    p->given += made;
    *length += made;
    return TW_OK;
}

void polyphase_free(polyphase *p)
{
    for (size_t i = 0; i < FILTERS_KEPT; i++) {
        buffer_free(&p->filters[i].weights);
    }
    buffer_free(&p->waiting);
}
