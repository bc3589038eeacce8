/* What nearly every file needs: sizes, slices and rounding. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <sys/param.h>

#define KIB ((uint64_t)1 << 10)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

/* What direct I/O needs of offsets, sizes and buffers. */
#define DIRECT_ALIGN ((uint64_t)4096)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct slice {
    const char *data;
    size_t size;
} slice;

/* For printf's "%.*s". */
#define SLICE_ARG(s) (int)(s).size, (s).data

/* For tables of slices. */
#define SLICE(literal)                                                                             \
    {                                                                                              \
        literal, sizeof(literal) - 1                                                               \
    }

static inline slice slice_of(const char *text)
{
    return (slice){text, strlen(text)};
}

static inline bool slice_starts_with(slice text, slice prefix)
{
    return text.size >= prefix.size &&
           (prefix.size == 0 || memcmp(text.data, prefix.data, prefix.size) == 0);
}

static inline bool slice_ends_with(slice text, slice suffix)
{
    return text.size >= suffix.size &&
           (suffix.size == 0 ||
            memcmp(text.data + text.size - suffix.size, suffix.data, suffix.size) == 0);
}

static inline bool slice_equal(slice a, slice b)
{
    return a.size == b.size && slice_starts_with(a, b);
}

/* Byte order, as the catalog sorts keys. */
static inline int slice_compare(slice a, slice b)
{
    size_t common = MIN(a.size, b.size);
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}

static inline bool slice_is(slice a, const char *text)
{
    return slice_equal(a, slice_of(text));
}

static inline slice slice_from(slice text, size_t start)
{
    return (slice){text.data + start, text.size - start};
}

static inline uint64_t divide_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) / unit;
}

static inline uint64_t align_up(uint64_t value, uint64_t unit)
{
    return divide_up(value, unit) * unit;
}

static inline uint64_t align_down(uint64_t value, uint64_t unit)
{
    return value - value % unit;
}

static inline uint64_t clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return MAX(low, MIN(value, high));
}

/* Host and GPU addresses travel as the same integer type. */
static inline void *pointer_to(uint64_t address)
{
    return (void *)(uintptr_t)address; // NOLINT(performance-no-int-to-ptr)
}

/* A bijection in which each bit of the input reaches each bit of the output. Sample orders and
 * the catalog's file stamps depend on it, so it cannot change. */
static inline uint64_t mix64(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}
