/* A frame has a *subframe* for each channel. That is a constant, plain samples, or a predictor with
 * its *residuals*, which have Rice codes. A stereo frame may store the difference of its channels,
 * the *side*, in place of one of them. */
#include "feed/media/flac.h"

#include "base/avx2.h"

#include <endian.h>

#define STREAMINFO_BYTES 34
#define SAMPLE_BITS_MAX 24
#define SYNC_CODE 0x7FFC
#define ORDER_MAX 32

/* At least this many bits of a peek are the stream's. */
#define PEEK_BITS 57

enum {
    LEFT_SIDE = 8,
    SIDE_RIGHT,
    MID_SIDE
};

enum {
    CONSTANT,
    VERBATIM,
    FIXED = 8,
    FIXED_END = 13,
    LINEAR = 32
};

/* Past its end it gives zeros. */
typedef struct bit_reader {
    slice bytes;
    size_t at;
} bit_reader;

static bool has_ended(const bit_reader *r)
{
    return r->at > 8 * r->bytes.size;
}

static inline uint64_t peek(const bit_reader *r)
{
    uint64_t word = 0;
    size_t byte = r->at / 8;
    if (byte + sizeof word <= r->bytes.size) {
        memcpy(&word, r->bytes.data + byte, sizeof word);
    } else if (byte < r->bytes.size) {
        memcpy(&word, r->bytes.data + byte, r->bytes.size - byte);
    }
    return be64toh(word) << r->at % 8;
}

static uint32_t take(bit_reader *r, unsigned bits)
{
    uint64_t word = peek(r);
    r->at += bits;
    return (uint32_t)(word >> 1 >> (63 - bits));
}

static int32_t take_signed(bit_reader *r, unsigned bits)
{
    return (int32_t)(take(r, bits) << (32 - bits)) >> (32 - bits);
}

/* Counts the zeros before a one. */
static uint32_t take_unary(bit_reader *r)
{
    uint32_t zeros = 0;
    while (!has_ended(r) && !take(r, 1)) {
        zeros++;
    }
    return zeros;
}

bool flac_open(flac_file *f, slice bytes)
{
    bit_reader r = {bytes, 32};
    if (!slice_starts_with(bytes, slice_of("fLaC")) ||
        (take(&r, 32) & INT32_MAX) != STREAMINFO_BYTES) {
        return false;
    }
    r.at += 80; /* the bounds of the frames' sizes */
    f->rate = take(&r, 20);
    f->channels = take(&r, 3) + 1;
    f->bits = take(&r, 5) + 1;
    f->samples = (uint64_t)take(&r, 4) << 32;
    f->samples |= take(&r, 32);
    r.at = 32;
    for (bool is_last = false; !is_last && !has_ended(&r);) {
        is_last = take(&r, 1);
        size_t size = take(&r, 31) & 0xFFFFFF;
        r.at += 8 * size;
    }
    f->rest = slice_from(bytes, MIN(r.at / 8, bytes.size));
    return f->rest.size > 0 && f->bits >= 8 && f->bits <= SAMPLE_BITS_MAX;
}

/* One peek serves several codes. */
static void take_rice_codes(bit_reader *r, unsigned low_bits, int32_t *to, const int32_t *end)
{
    while (to < end) {
        uint64_t word = peek(r);
        unsigned used = 0;
        for (; to < end; to++) {
            unsigned zeros = (unsigned)__builtin_clzll(word | 1);
            unsigned size = zeros + 1 + low_bits;
            if (used + size > PEEK_BITS) {
                break;
            }
            /* The one that ends the zeros is among these bits. */
            uint32_t folded = (uint32_t)(word >> (64 - size)) + ((zeros - 1) << low_bits);
            *to = (int32_t)(folded >> 1 ^ -(folded & 1));
            word <<= size;
            used += size;
        }
        r->at += used;
        if (used == 0) {
            uint32_t folded = take_unary(r) << low_bits;
            folded |= take(r, low_bits);
            *to++ = (int32_t)(folded >> 1 ^ -(folded & 1));
        }
    }
}

FOR_AVX2 static void take_rice_codes_avx2(bit_reader *r, unsigned low_bits, int32_t *to,
                                          const int32_t *end)
{
    take_rice_codes(r, low_bits, to, end);
}

static bool take_residuals(bit_reader *r, size_t order, int32_t *samples, size_t count)
{
    uint32_t method = take(r, 2);
    size_t partitions = (size_t)1 << take(r, 4);
    size_t length = count / partitions;
    if (method > 1 || count % partitions != 0 || length < order) {
        return false;
    }
    for (size_t start = order, i = 1; i <= partitions; start = length * i++) {
        uint32_t low_bits = take(r, 4 + method);
        if (low_bits == (16U << method) - 1) {
            return false; /* the partition is escaped */
        }
        (HAS_AVX2() ? take_rice_codes_avx2 : take_rice_codes)(r, low_bits, samples + start,
                                                              samples + length * i);
    }
    return true;
}

typedef struct predictor {
    size_t order;
    int32_t shift;
    int64_t weights[ORDER_MAX]; /* from the latest sample back */
} predictor;

/* With a constant `taps`, the inner loop is unrolled. Those beyond the order weigh nothing. */
static inline __attribute__((always_inline)) void predict_with(const predictor *p, int taps,
                                                               int32_t *samples, size_t count)
{
    int32_t *at = samples + p->order;
    for (int64_t latest = at[-1]; at < samples + count; at++) {
        int64_t sum = 0;
#pragma GCC unroll 32
        for (int i = taps - 1; i > 0; i--) {
            sum += p->weights[i] * at[-1 - i];
        }
        latest = *at = (int32_t)(*at + ((sum + p->weights[0] * latest) >> p->shift));
    }
}

static void predict(predictor p, int32_t *samples, size_t count)
{
    if (p.order <= 4) {
        predict_with(&p, 4, samples, count);
    } else if (p.order <= 8) {
        predict_with(&p, 8, samples, count);
    } else if (p.order <= 12) {
        predict_with(&p, 12, samples, count);
    } else {
        predict_with(&p, ORDER_MAX, samples, count);
    }
}

static bool take_predicted(bit_reader *r, uint32_t type, unsigned bits, int32_t *samples,
                           size_t count)
{
    static const int64_t fixed[][4] = {{0}, {1}, {2, -1}, {3, -3, 1}, {4, -6, 4, -1}};
    predictor p = {type >= LINEAR ? type - LINEAR + 1 : type - FIXED};
    if (p.order > count) {
        return false;
    }
    for (size_t i = 0; i < p.order; i++) {
        samples[i] = take_signed(r, bits);
    }
    unsigned precision = 0;
    if (type >= LINEAR) {
        precision = take(r, 4) + 1;
        p.shift = take_signed(r, 5);
        for (size_t i = 0; i < p.order; i++) {
            p.weights[i] = take_signed(r, precision);
        }
    } else {
        memcpy(p.weights, fixed[p.order], sizeof *fixed);
    }
    if (precision == 16 || p.shift < 0 || !take_residuals(r, p.order, samples, count)) {
        return false;
    }
    predict(p, samples, count);
    return true;
}

/* ORDER_MAX values before `samples` must be readable. */
static bool take_subframe(bit_reader *r, unsigned bits, int32_t *samples, size_t count)
{
    uint32_t type = take(r, 7);
    uint32_t wasted_bits = take(r, 1) ? take_unary(r) + 1 : 0;
    if (wasted_bits >= bits) {
        return false;
    }
    bits -= wasted_bits;
    if (type == CONSTANT || type == VERBATIM) {
        for (size_t i = 0; i < count; i++) {
            samples[i] = i > 0 && type == CONSTANT ? samples[0] : take_signed(r, bits);
        }
    } else if (!((type >= FIXED && type < FIXED_END) || type / LINEAR == 1) ||
               !take_predicted(r, type, bits, samples, count)) {
        return false;
    }
    for (size_t i = 0; wasted_bits > 0 && i < count; i++) {
        samples[i] = (int32_t)((uint32_t)samples[i] << wasted_bits);
    }
    return !has_ended(r);
}

/* Gives the frame's samples for each channel, or 0 if its header disagrees with the file's. */
static size_t take_frame_header(bit_reader *r, const flac_file *f, uint32_t *layout)
{
    const uint32_t rates[16] = {f->rate, 88200, 176400, 192000, 8000,  16000,
                                22050,   24000, 32000,  44100,  48000, 96000};
    const uint32_t depths[8] = {f->bits, 8, 12, 0, 16, 20, 24};
    bool is_frame = take(r, 16) >> 1 == SYNC_CODE;
    uint32_t size_code = take(r, 4);
    uint32_t rate_code = take(r, 4);
    *layout = take(r, 4);
    uint32_t bits = depths[take(r, 4) >> 1];
    /* The leading ones of the frame's number count its bytes, as in UTF-8. */
    r->at += 8 * (size_t)MAX(__builtin_clzll(~peek(r) | 1), 1);
    size_t count = size_code >= 8   ? (size_t)1 << size_code
                   : size_code >= 6 ? take(r, 8 * (size_code - 5)) + 1
                   : size_code >= 2 ? (size_t)144 << size_code
                                    : (size_t)192 * size_code;
    uint32_t rate = rate_code == 12   ? 1000 * take(r, 8)
                    : rate_code == 13 ? take(r, 16)
                    : rate_code == 14 ? 10 * take(r, 16)
                                      : rates[rate_code];
    r->at += 8; /* a CRC-8 of bytes that the frame's CRC-16 also covers */
    uint32_t channels = *layout < LEFT_SIDE ? *layout + 1 : *layout <= MID_SIDE ? 2 : 0;
    return is_frame && rate == f->rate && bits == f->bits && channels == f->channels ? count : 0;
}

/* Replaces the first channel with the sum of left and right. */
static void add_side(uint32_t layout, uint32_t *restrict first, const uint32_t *restrict second,
                     size_t count)
{
    for (size_t i = 0; i < count; i++) {
        first[i] = layout == LEFT_SIDE    ? 2 * first[i] - second[i]
                   : layout == SIDE_RIGHT ? first[i] + 2 * second[i]
                                          : 2 * first[i] + (second[i] & 1);
    }
}

bool flac_next(flac_file *f, buffer *scratch, buffer *mono)
{
    bit_reader r = {f->rest};
    uint32_t layout = 0;
    size_t count = take_frame_header(&r, f, &layout);
    buffer_clear(scratch);
    buffer_clear(mono);
    int32_t *samples = buffer_extend(scratch, (ORDER_MAX + count * f->channels) * sizeof *samples);
    float *mixed = buffer_extend(mono, count * sizeof *mixed);
    if (count == 0 || !samples || !mixed) {
        return false;
    }
    memset(samples, 0, ORDER_MAX * sizeof *samples);
    samples += ORDER_MAX;
    for (size_t c = 0; c < f->channels; c++) {
        bool is_side = layout >= LEFT_SIDE && c == (layout != SIDE_RIGHT);
        if (!take_subframe(&r, f->bits + is_side, samples + c * count, count)) {
            return false;
        }
    }
    r.at = align_up(r.at, 8) + 16;
    if (has_ended(&r)) {
        return false;
    }
    f->rest = slice_from(f->rest, r.at / 8);
    if (layout >= LEFT_SIDE) {
        add_side(layout, (uint32_t *)samples, (uint32_t *)samples + count, count);
    }
    float gain = 1.0F / (float)(1 << (f->bits - 1)) / (float)f->channels;
    memset(mixed, 0, count * sizeof *mixed);
    for (size_t c = 0; c < (layout >= LEFT_SIDE ? 1 : f->channels); c++, samples += count) {
        for (size_t i = 0; i < count; i++) {
            mixed[i] += (float)samples[i] * gain;
        }
    }
    return true;
}
