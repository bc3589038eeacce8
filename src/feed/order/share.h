/* How the ranks share a source that may be read again and again, and at different speeds.
 *
 * A *pass* has each of a source's items once, and passes follow each other without end. A *place*
 * is an index into all of that, and a *position* is an index into what one rank gets. The places
 * that are still unread are given out in *rounds*, in which each rank takes one stretch of them.
 * Where neighbours are read together, a round is a whole pass. Otherwise its stretches have one
 * item, so the ranks take turns.
 *
 * When the ranks change, share_after takes out what each of them has read. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Start it with the first four fields. */
typedef struct share {
    uint64_t pass_items;
    bool in_stretches;
    bool repeats; /* else the places after the first pass only even out the ranks */
    uint32_t world_size;

    /* The unread places: those in some intervals, then all from the frontier on. */
    buffer intervals;
    uint64_t interval_items;
    uint64_t frontier;
    uint64_t read_items;
    uint64_t left_in_pass; /* of the pass that the first unread place is in; 0 stands for all */
} share;

uint64_t share_place(const share *s, uint32_t rank, uint64_t position);

/* Without `repeats`: how many places of the first pass are unread. */
static inline uint64_t share_unread(const share *s)
{
    return s->pass_items - MIN(s->read_items, s->pass_items);
}

/* Makes the share of `world_size` ranks in what is left after each of `s`'s has taken some. */
tw_status share_after(const share *s, const uint64_t *taken, uint32_t world_size, share *next,
                      tw_error *error);
void share_free(share *s);
