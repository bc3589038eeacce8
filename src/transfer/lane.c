#include "transfer/lane.h"

#include "base/crc32c.h"

#include <stdlib.h>

/* ---- The gather kernel's work, on the CPU ---- */

/* Copying and summing take turns in steps that stay in the core's cache. */
#define STEP_BYTES (32 * KIB)

/* Random samples defeat the hardware's prefetcher until a few lines into each. So the first lines
 * of the coming pieces are asked for, which for tiny samples reaches many pieces ahead. */
#define PREFETCH_PIECE_LINES 8
#define PREFETCH_LINES 24
#define CACHE_LINE_BYTES 64

static uint32_t gather_piece(const piece *p, uint32_t state)
{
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
    return state;
}

static size_t first_lines(const piece *p)
{
    return MIN(p->size / CACHE_LINE_BYTES + 1, PREFETCH_PIECE_LINES);
}

static void host_gather(const piece *pieces, size_t count, uint32_t *totals)
{
    uint32_t carried = 0;
    for (size_t i = 0, ahead = 0, lines = 0; i < count; i++) {
        for (; ahead < count && lines < PREFETCH_LINES; ahead++) {
            for (size_t line = 0; line < first_lines(&pieces[ahead]); line++, lines++) {
                __builtin_prefetch(pointer_to(pieces[ahead].source + line * CACHE_LINE_BYTES));
            }
        }
        const piece *p = &pieces[i];
        carried = gather_piece(p, p->flags & PIECE_FIRST ? CRC32C_START : carried);
        /* Feeding the range's next piece to the same register spares shifting it. */
        if (i + 1 == count || p[1].range != p->range || p[1].flags & PIECE_FIRST ||
            p[1].after + p[1].size != p->after) {
            totals[p->range] ^=
                p->flags & PIECE_SUM && p->after ? crc32c_shift(carried, p->after) : carried;
            carried = 0;
        }
        lines -= first_lines(&pieces[i]);
    }
}

/* ---- The lane ---- */

tw_status lane_open(lane *l, engine *e, tw_error *error)
{
    *l = (lane){.engine = e, .gatherer = {.gpu = e->gpu}};
    for (const path_ops *const *p = e->paths; *p; p++) {
        l->states[(*p)->id] = calloc(1, (*p)->state_bytes);
        if (!l->states[(*p)->id]) {
            return fail_memory(error);
        }
    }
    return TW_OK;
}

static void close_slot(lane *l)
{
    engine_count_pinned(l->engine, l->engine->gpu ? -(int64_t)l->slot.size : 0);
    shared_free(l->engine->gpu, &l->slot);
}

void lane_close(lane *l)
{
    const engine *e = l->engine;
    close_slot(l);
    for (const path_ops *const *p = e->paths; *p && l->states[(*p)->id]; p++) {
        (*p)->close(l->states[(*p)->id]);
        free(l->states[(*p)->id]);
    }
    gather_close(&l->gatherer);
    buffer_free(&l->totals);
    buffer_free(&l->parts);
    buffer_free(&l->pieces);
    buffer_free(&l->needs);
}

tw_status lane_open_slot(lane *l, tw_error *error)
{
    return lane_grow_slot(l, l->engine->slot_bytes, error);
}

tw_status lane_grow_slot(lane *l, uint64_t size, tw_error *error)
{
    if (l->slot.size < size) {
        close_slot(l);
        TRY(shared_allocate(l->engine->gpu, size, &l->slot, error));
        engine_count_pinned(l->engine, l->engine->gpu ? (int64_t)l->slot.size : 0);
    }
    return TW_OK;
}

tw_status lane_finish_reads(lane *l, tw_error *error)
{
    for (const path_ops *const *p = l->engine->paths; *p; p++) {
        if ((*p)->finish) {
            TRY((*p)->finish(l, l->states[(*p)->id], error));
        }
    }
    return TW_OK;
}

tw_status lane_send(lane *l, tw_error *error)
{
    if (l->pieces.failed) {
        return fail_memory(error);
    }
    TRY(lane_finish_reads(l, error));
    TRY(lane_wait(l, error));
    const piece *pieces = BUFFER_ITEMS(l->pieces, piece);
    size_t count = BUFFER_COUNT(l->pieces, piece);
    uint32_t *totals = BUFFER_ITEMS(l->totals, uint32_t);
    if (l->engine->gpu) {
        TRY(gather_start(&l->gatherer, pieces, count, totals, error));
    } else {
        host_gather(pieces, count, totals);
    }
    buffer_clear(&l->pieces);
    return TW_OK;
}

tw_status lane_wait(lane *l, tw_error *error)
{
    return gather_finish(&l->gatherer, BUFFER_ITEMS(l->totals, uint32_t), error);
}

void lane_release(lane *l)
{
    for (const path_ops *const *p = l->engine->paths; *p; p++) {
        (*p)->release(l, l->states[(*p)->id]);
    }
    buffer_clear(&l->pieces);
    l->gather_reads_files = false;
}

tw_status lane_flush(lane *l, tw_error *error)
{
    TRY(lane_send(l, error));
    TRY(lane_wait(l, error));
    lane_release(l);
    return TW_OK;
}
