#include "base/crc32c.h"

#include "base/base.h"

#include <isa-l/crc.h>
#include <pthread.h>

#define LINE_BYTES 64
#define STEP_BYTES 768
#define AHEAD_BYTES 4096

/* powers[i] is x^(8 * 2^i). */
static uint32_t powers[64];
static pthread_once_t powers_once = PTHREAD_ONCE_INIT;

uint32_t crc32c_multiply(uint32_t a, uint32_t b)
{
    uint32_t product = 0;
    for (; a; a <<= 1) {
        product ^= b & -(a >> 31);
        b = (b >> 1) ^ (CRC32C_POLYNOMIAL & -(b & 1));
    }
    return product;
}

static void powers_init(void)
{
    powers[0] = CRC32C_ONE >> 8;
    for (size_t i = 1; i < COUNT_OF(powers); i++) {
        powers[i] = crc32c_multiply(powers[i - 1], powers[i - 1]);
    }
}

uint32_t crc32c_shift(uint32_t state, uint64_t bytes)
{
    pthread_once(&powers_once, powers_init);
    for (; bytes; bytes &= bytes - 1) {
        state = crc32c_multiply(state, powers[__builtin_ctzll(bytes)]);
    }
    return state;
}

uint32_t crc32c_feed(uint32_t state, const void *data, size_t size)
{
    /* ISA-L takes the length as an int. */
    for (size_t done = 0; done < size; done += GIB) {
        state = crc32_iscsi((unsigned char *)data + done, (int)MIN(size - done, GIB), state);
    }
    return state;
}

uint32_t crc32c_prefetching(const void *data, size_t size)
{
    uint32_t state = CRC32C_START;
    for (size_t done = 0; done < size; done += STEP_BYTES) {
        const char *step = (const char *)data + done;
        for (size_t at = 0; at < STEP_BYTES; at += LINE_BYTES) {
            __builtin_prefetch(pointer_to((uintptr_t)step + AHEAD_BYTES + at));
        }
        state = crc32c_feed(state, step, MIN(size - done, STEP_BYTES));
    }
    return ~state;
}
