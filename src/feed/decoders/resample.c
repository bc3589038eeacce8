/* For each output row, the source rows are summed first, which vectorises, and then the columns. */
#include "feed/decoders/resample.h"

#include <math.h>

/* A pixel, and the next one's red. */
typedef float quad __attribute__((vector_size(16), aligned(4)));

typedef struct column {
    int first;
    int count;
} column;

static uint32_t bits_of(float value)
{
    uint32_t bits = 0;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

/* Drops low bits, rounding to the nearest and a tie to even. */
static uint32_t round_off(uint32_t bits, unsigned dropped)
{
    return (bits + (1U << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

static uint16_t to_float16(float value)
{
    uint32_t sign = bits_of(value) >> 16 & 0x8000;
    float size = MIN(fabsf(value), 65536.0F);
    /* Beside 0.5 a float's last bit is worth a float16's smallest step. */
    uint32_t small = bits_of(size + 0.5F) - bits_of(0.5F);
    uint32_t normal = round_off(bits_of(size) - ((127U - 15) << 23), 13);
    return (uint16_t)(sign | (size < 0x1p-14F ? small : normal));
}

static void store(resample_type type, void *target, size_t at, const float *values, size_t count)
{
    for (size_t i = 0; type == RESAMPLE_UINT8 && i < count; i++) {
        ((uint8_t *)target)[at + i] = (uint8_t)(int)(values[i] + 0.5F);
    }
    for (size_t i = 0; type == RESAMPLE_FLOAT16 && i < count; i++) {
        ((uint16_t *)target)[at + i] = to_float16(values[i]);
    }
    for (size_t i = 0; type == RESAMPLE_BFLOAT16 && i < count; i++) {
        ((uint16_t *)target)[at + i] = (uint16_t)round_off(bits_of(values[i]), 16);
    }
    if (type == RESAMPLE_FLOAT32) {
        memcpy((float *)target + at, values, count * sizeof *values);
    }
}

/* Gives an output pixel's source pixels, and their weights, which sum to 1. Padding has none. */
static column weigh(const resample_axis *axis, int output, int is_cubic, float *weights)
{
    if (resample_is_padding(axis, output)) {
        return (column){0};
    }
    resample_taps taps = resample_find_taps(axis, output, is_cubic);
    column c = {taps.first, taps.end - taps.first};
    float total = 0;
    for (int i = 0; i < c.count; i++) {
        total += weights[i] = resample_weight(&taps, c.first + i);
    }
    for (int i = 0; i < c.count; i++) {
        weights[i] /= total;
    }
    return c;
}

static size_t taps_max(const resample_axis *axis, int is_cubic)
{
    return (is_cubic ? 2U : 1U) * (2 * (size_t)axis->step + 6);
}

/* The bicubic filter overshoots at edges. */
static quad clamped(quad pixel)
{
    for (size_t c = 0; c < 4; c++) {
        pixel[c] = MIN(MAX(pixel[c], 0.0F), 255.0F);
    }
    return pixel;
}

/* Sums a column's pixels in a line of sums, which starts at the source's pixel `left`. */
static quad sum_columns(const float *sums, int left, column c, const float *weights)
{
    const float *from = sums + 3 * (size_t)(c.first - left);
    quad pixel = {0};
    for (size_t i = 0; i < (size_t)c.count; i++) {
        pixel += weights[i] * *(const quad *)(from + 3 * i);
    }
    return pixel;
}

static void sum_rows(const uint8_t *first, size_t pitch, const float *weights, int count,
                     float *restrict sums, size_t size)
{
    memset(sums, 0, (size + 1) * sizeof *sums);
    for (int i = 0; i < count; i++, first += pitch) {
        const float weight = weights[i];
        for (size_t at = 0; at < size; at++) {
            sums[at] += weight * (float)first[at];
        }
    }
}

bool resample_on_host(const resample_job *job, const resample_format *format, buffer *scratch)
{
    size_t width = (size_t)format->width;
    int is_cubic = format->is_cubic;
    size_t stride = taps_max(&job->x, is_cubic);
    size_t rows_max = taps_max(&job->y, is_cubic);
    int left = resample_find_taps(&job->x, 0, is_cubic).first;
    size_t span = 3 * (size_t)(resample_find_taps(&job->x, format->width - 1, is_cubic).end - left);
    size_t floats = width * stride + rows_max + span + 1 + 3 * width;
    buffer_clear(scratch);
    column *columns = buffer_extend(scratch, width * sizeof *columns + floats * sizeof(float));
    if (!columns) {
        return false;
    }
    float *across = (float *)(columns + width);
    float *down = across + width * stride;
    float *sums = down + rows_max;
    float *line = sums + span + 1;
    for (size_t x = 0; x < width; x++) {
        columns[x] =
            weigh(&job->x, (int)(job->flip ? width - 1 - x : x), is_cubic, across + x * stride);
    }
    const quad gain = {format->gain[0], format->gain[1], format->gain[2]};
    const quad bias = {format->bias[0], format->bias[1], format->bias[2]};
    const quad fill = {format->fill[0], format->fill[1], format->fill[2]};
    size_t pixel_step = format->channels_last ? 3 : 1;
    size_t channel_step = format->channels_last ? 1 : width;
    for (size_t y = 0; y < (size_t)format->height; y++) {
        column rows = weigh(&job->y, (int)y, is_cubic, down);
        sum_rows(
            pointer_to(job->source + (unsigned)rows.first * job->pitch + 3ULL * (unsigned)left),
            job->pitch, down, rows.count, sums, span);
        for (size_t x = 0; x < width; x++) {
            bool pads = rows.count == 0 || columns[x].count == 0;
            quad pixel = pads ? fill : sum_columns(sums, left, columns[x], across + x * stride);
            pixel = (is_cubic ? clamped(pixel) : pixel) * gain + bias;
            for (size_t c = 0; c < 3; c++) {
                line[x * pixel_step + c * channel_step] = pixel[c];
            }
        }
        for (size_t c = 0; c < 3; c++) {
            size_t row = format->channels_last ? 3 * y + c : c * (size_t)format->height + y;
            store(format->type, pointer_to(job->target), row * width, line + c * width, width);
        }
    }
    return true;
}
