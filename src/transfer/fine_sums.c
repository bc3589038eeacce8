#include "transfer/fine_sums.h"

#include "base/crc32c.h"
#include "store/format/object.h"

#include <stdlib.h>

#define STEP_BYTES 1024U
#define BLOCK_STEPS (BLOCK_BYTES / STEP_BYTES)
#define CHUNK_BLOCKS (CHUNK_BYTES / BLOCK_BYTES)
#define LINE_BYTES 64

/* A range that delivers more than this is not worth a pass of the CPU over its block. */
#define NARROW_MAX_BYTES (BLOCK_BYTES / 2)

enum {
    UNKNOWN,
    TAKEN, /* by a thread that is summing the block, or has found it damaged */
    KNOWN,
};

/* Whole blocks do not overlap, so each starts in another 64 KiB of its chunk. */
struct fine_sums {
    _Atomic uint8_t states[CHUNK_BLOCKS];
    uint32_t sums[CHUNK_BLOCKS][BLOCK_STEPS];
};

/* factors[i] takes a CRC register past i steps. */
static uint32_t factors[BLOCK_STEPS + 1];

__attribute__((constructor)) static void make_factors(void)
{
    for (size_t i = 0; i < COUNT_OF(factors); i++) {
        factors[i] = crc32c_shift(CRC32C_ONE, i * STEP_BYTES);
    }
}

/* The kept chunk that holds all of the range, if that is a whole block worth narrowing. */
static chunk *chunk_of(const route *via, const range *r)
{
    if (!via->chunks || r->check != CHECK_VERIFY || r->size != BLOCK_BYTES ||
        r->size - r->trim_front - r->trim_back > NARROW_MAX_BYTES ||
        r->offset % CHUNK_BYTES + BLOCK_BYTES > CHUNK_BYTES) {
        return NULL;
    }
    chunk *c = route_chunk(via, r->file, r->offset);
    return c->base ? c : NULL;
}

static size_t block_of(const range *r)
{
    return r->offset % CHUNK_BYTES / BLOCK_BYTES;
}

/* NULL if memory runs out. */
static fine_sums *sums_of(chunk *c)
{
    fine_sums *present = c->fine_sums;
    if (present) {
        return present;
    }
    fine_sums *made = calloc(1, sizeof *made);
    if (atomic_compare_exchange_strong(&c->fine_sums, &present, made)) {
        return made;
    }
    free(made);
    return present;
}

static bool sum_block(const char *bytes, uint32_t stored, uint32_t *sums)
{
    uint32_t state = CRC32C_START;
    for (size_t i = 0; i < BLOCK_STEPS; i++, bytes += STEP_BYTES) {
        /* A CPU's own prefetcher stops at each page's end. */
        for (size_t at = 0; at < STEP_BYTES; at += LINE_BYTES) {
            __builtin_prefetch(pointer_to((uintptr_t)bytes + DIRECT_ALIGN + at));
        }
        state = crc32c_feed(state, bytes, STEP_BYTES);
        sums[i] = ~state;
    }
    return ~state == stored;
}

/* A range that is left whole is verified against the stored checksum, which reports any damage. */
void fine_sums_narrow(const route *via, range *r)
{
    chunk *c = chunk_of(via, r);
    fine_sums *fine = c ? sums_of(c) : NULL;
    if (!fine) {
        return;
    }
    _Atomic uint8_t *state = &fine->states[block_of(r)];
    uint32_t *sums = fine->sums[block_of(r)];
    uint8_t seen = *state;
    if (seen == UNKNOWN && atomic_compare_exchange_strong(state, &seen, TAKEN) &&
        sum_block((const char *)c->mapping + (r->offset - c->mapping_offset), r->crc, sums)) {
        *state = seen = KNOWN;
    }
    if (seen != KNOWN) {
        return;
    }
    uint32_t first = r->trim_front / STEP_BYTES;
    uint32_t end = (uint32_t)BLOCK_STEPS - r->trim_back / STEP_BYTES;
    uint32_t before = first > 0 ? crc32c_multiply(sums[first - 1], factors[end - first]) : 0;
    r->crc = sums[end - 1] ^ before;
    r->offset += (uint64_t)first * STEP_BYTES;
    r->size = (end - first) * STEP_BYTES;
    r->trim_front %= STEP_BYTES;
    r->trim_back %= STEP_BYTES;
}

void fine_sums_prefetch(const route *via, const range *r)
{
    const chunk *c = chunk_of(via, r);
    const fine_sums *fine = c ? c->fine_sums : NULL;
    if (fine) {
        const uint32_t *sums = fine->sums[block_of(r)];
        __builtin_prefetch(&sums[MAX(r->trim_front / STEP_BYTES, 1) - 1]);
        __builtin_prefetch(&sums[BLOCK_STEPS - 1 - r->trim_back / STEP_BYTES]);
    }
}
