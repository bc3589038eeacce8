/* The path `host`: the gather, on the CPU. Its sources are kept chunks, or what staged.c read. */
#include "transfer/lane.h"

#include "base/crc32c.h"

/* Copying and summing take turns in steps that stay in the core's cache. */
#define STEP_BYTES (32 * KIB)

/* Random samples defeat the hardware's prefetcher until a few lines into each. So the first lines
 * of the coming pieces are asked for, which for tiny samples reaches many pieces ahead. */
#define PREFETCH_PIECE_LINES 8
#define PREFETCH_LINES 24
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

static size_t first_lines(const piece *p)
{
    return MIN(p->size / CACHE_LINE_BYTES + 1, PREFETCH_PIECE_LINES);
}

void host_gather(const piece *pieces, size_t count, uint32_t *totals)
{
    for (size_t i = 0, ahead = 0, lines = 0; i < count; i++) {
        for (; ahead < count && lines < PREFETCH_LINES; ahead++) {
            for (size_t line = 0; line < first_lines(&pieces[ahead]); line++, lines++) {
                __builtin_prefetch(pointer_to(pieces[ahead].source + line * CACHE_LINE_BYTES));
            }
        }
        totals[pieces[i].range] ^= gather_piece(&pieces[i]);
        lines -= first_lines(&pieces[i]);
    }
}
