#include "s3/protocol/crc.h"

#include <pthread.h>

#ifdef __x86_64__
#include <immintrin.h>
#endif

#define LANES 4
#define FOLD_BYTES (LANES * (size_t)16)

static uint64_t table[256];
static uint64_t fold_by[2];
static pthread_once_t tables_once = PTHREAD_ONCE_INIT;

/* The polynomial 1 is the top bit. */
static uint64_t multiply(uint64_t polynomial, unsigned bits, uint64_t a, uint64_t b)
{
    uint64_t product = 0;
    for (a <<= 64 - bits; a; a <<= 1) {
        product ^= b & -(a >> 63);
        b = (b >> 1) ^ (polynomial & -(b & 1));
    }
    return product;
}

/* value * x^exponent */
static uint64_t shift(uint64_t polynomial, unsigned bits, uint64_t value, uint64_t exponent)
{
    for (uint64_t power = (uint64_t)1 << (bits - 2); exponent; exponent >>= 1) {
        value = exponent & 1 ? multiply(polynomial, bits, value, power) : value;
        power = multiply(polynomial, bits, power, power);
    }
    return value;
}

uint64_t crc_join(uint64_t polynomial, unsigned bits, uint64_t first, uint64_t second,
                  uint64_t second_size)
{
    return shift(polynomial, bits, first, 8 * second_size) ^ second;
}

static void tables_init(void)
{
    for (uint64_t byte = 0; byte < 256; byte++) {
        table[byte] = shift(CRC64_POLYNOMIAL, 64, byte, 8);
    }
    /* A carry-less product of reflected numbers comes out one place too far, hence the -1. */
    fold_by[0] = shift(CRC64_POLYNOMIAL, 64, (uint64_t)1 << 63, 8 * FOLD_BYTES + 64 - 1);
    fold_by[1] = shift(CRC64_POLYNOMIAL, 64, (uint64_t)1 << 63, 8 * FOLD_BYTES - 1);
}

static uint64_t feed_bytes(uint64_t state, const uint8_t *data, size_t size)
{
    for (size_t i = 0; i < size; i++) {
        state = (state >> 8) ^ table[(uint8_t)state ^ data[i]];
    }
    return state;
}

#ifdef __x86_64__
/* Folds whole steps of FOLD_BYTES into the last of them, which then has the same remainder. */
__attribute__((target("pclmul"))) static uint64_t feed_folded(uint64_t state, const uint8_t *data,
                                                              size_t size)
{
    const __m128i *next = (const void *)data;
    __m128i by = _mm_loadu_si128((const void *)fold_by);
    __m128i lanes[LANES];
    for (size_t i = 0; i < LANES; i++) {
        lanes[i] = _mm_loadu_si128(next++);
    }
    lanes[0] ^= _mm_cvtsi64_si128((long long)state);
    for (size_t done = FOLD_BYTES; done < size; done += FOLD_BYTES) {
#pragma GCC unroll 4
        for (size_t i = 0; i < LANES; i++) {
            lanes[i] = _mm_clmulepi64_si128(lanes[i], by, 0x00) ^
                       _mm_clmulepi64_si128(lanes[i], by, 0x11) ^ _mm_loadu_si128(next++);
        }
    }
    return feed_bytes(0, (const uint8_t *)lanes, FOLD_BYTES);
}
#endif

uint64_t crc64_nvme(uint64_t crc, const void *data, size_t size)
{
    pthread_once(&tables_once, tables_init);
    uint64_t state = ~crc;
    size_t folded = 0;
#ifdef __x86_64__
    if (size >= FOLD_BYTES && __builtin_cpu_supports("pclmul")) {
        folded = size - size % FOLD_BYTES;
        state = feed_folded(state, data, folded);
    }
#endif
    return ~feed_bytes(state, (const uint8_t *)data + folded, size - folded);
}
