/* The path `host`: the gather, on the CPU. Its sources are kept chunks, or what staged.c read. */
#include "transfer/lane.h"

#include "base/crc32c.h"

/* Copying and summing take turns in steps that stay in the core's cache. */
#define STEP_BYTES (32 * KIB)

/* Random samples defeat the hardware's prefetcher until a few lines into each. */
#define PREFETCH_PIECES 2
#define PREFETCH_BYTES 512
#define CACHE_LINE_BYTES 64

static uint32_t gather_piece(const piece *p)
{
    uint32_t state = p->flags & PIECE_FIRST ? CRC32C_START : 0;
    for (size_t at = 0; at < p->size; at += STEP_BYTES) {
        size_t size = MIN(p->size - at, STEP_BYTES);
        const void *bytes = pointer_to(p->source + at);
        if (p->target && p->target != p->source) {
            bytes = memcpy(pointer_to(p->target + at), bytes, size);
        }
        if (p->flags & PIECE_SUM) {
            state = crc32c_feed(state, bytes, size);
        }
    }
    return p->flags & PIECE_SUM && p->after ? crc32c_shift(state, p->after) : state;
}

void host_gather(const piece *pieces, size_t count, uint32_t *totals)
{
    for (size_t i = 0; i < count; i++) {
        const piece *ahead = &pieces[MIN(i + PREFETCH_PIECES, count - 1)];
        for (size_t at = 0; at < MIN(ahead->size, PREFETCH_BYTES); at += CACHE_LINE_BYTES) {
            __builtin_prefetch(pointer_to(ahead->source + at));
        }
        totals[pieces[i].range] ^= gather_piece(&pieces[i]);
    }
}
