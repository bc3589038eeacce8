/* A view that takes a random part of its parent, or the rest, and needs no memory for that.
 *
 * The parent's draws are cut into runs of 64. Each run gives the part its share of draws, rounded
 * so that the total is exact, and a hash of the run's number chooses which. So a part is spread
 * evenly over the files. More than two parts come from splitting the rest again. */
#include "feed/scan/source.h"

#include <math.h>
#include <stdlib.h>

#define RUN 64
#define PARTS_MAX 100

__extension__ typedef unsigned __int128 wide;

typedef struct split {
    uint64_t seed;
    uint64_t total; /* the parent's count */
    uint64_t taken; /* by the part */
    uint64_t phase; /* below `total`; it moves the rounding */
    bool is_rest;
} split;

/* This view's draws in the runs before one. */
static uint64_t count_before(const split *p, uint64_t run)
{
    uint64_t end = MIN(run * RUN, p->total);
    uint64_t taken = (uint64_t)(((wide)end * p->taken + p->phase) / p->total);
    return p->is_rest ? end - taken : taken;
}

/* A bit for each of the run's draws that this view has. */
static uint64_t mask_of(const split *p, uint64_t run)
{
    uint64_t size = MIN(RUN, p->total - run * RUN);
    uint64_t ours = count_before(p, run + 1) - count_before(p, run);
    uint64_t taken = p->is_rest ? size - ours : ours;
    bool chooses_rest = taken > size / 2;
    uint64_t state = mix64(p->seed + run);
    uint64_t mask = 0;
    /* Floyd's way to choose a subset. */
    for (uint64_t last = chooses_rest ? taken : size - taken; last < size; last++) {
        state = mix64(state + 1);
        uint64_t bit = 1ULL << ((state >> 32) * (last + 1) >> 32);
        mask |= mask & bit ? 1ULL << last : bit;
    }
    uint64_t all = size < RUN ? (1ULL << size) - 1 : UINT64_MAX;
    return chooses_rest == p->is_rest ? mask : ~mask & all;
}

static uint64_t to_parent(const tw_source *s, uint64_t seed, uint64_t draw)
{
    const split *p = s->state;
    /* The first place at which the count passes the draw. */
    wide place = p->is_rest ? ((wide)draw * p->total + p->phase) / s->count
                            : ((wide)(draw + 1) * p->total - p->phase - 1) / s->count;
    uint64_t run = (uint64_t)place / RUN;
    uint64_t mask = mask_of(p, run);
    for (uint64_t before = count_before(p, run); before < draw; before++) {
        mask &= mask - 1;
    }
    return run * RUN + (uint64_t)__builtin_ctzll(mask);
}

static uint64_t from_parent(const tw_source *s, uint64_t seed, uint64_t parent_draw)
{
    const split *p = s->state;
    if (parent_draw >= p->total) {
        return s->count;
    }
    uint64_t earlier = mask_of(p, parent_draw / RUN) & ((1ULL << parent_draw % RUN) - 1);
    return count_before(p, parent_draw / RUN) + (uint64_t)__builtin_popcountll(earlier);
}

static void close_split(tw_source *s)
{
    free(s->state);
}

static const view_ops split_ops = {
    .to_parent = to_parent, .from_parent = from_parent, .close = close_split};

static tw_status take(tw_source *parent, uint64_t taken, uint64_t seed, bool is_rest,
                      tw_source **view, tw_error *error)
{
    split *p = malloc(sizeof *p);
    if (!p) {
        return fail_memory(error);
    }
    uint64_t total = parent->count;
    *p = (split){seed, total, taken, mix64(seed + 1) % MAX(total, 1), is_rest};
    return source_derive(parent, &split_ops, p, is_rest ? total - taken : taken,
                         mix64(seed + taken) + is_rest, view, error);
}

static tw_status check_shares(const double *shares, size_t count, double *sum, tw_error *error)
{
    bool sound = count > 0 && count <= PARTS_MAX;
    for (size_t i = 0; i < count; i++) {
        sound &= shares[i] >= 0;
        *sum += shares[i];
    }
    if (!sound || !isfinite(*sum) || *sum <= 0) {
        return fail(error, TW_INVALID, "a split takes 1 to %d shares, such as 0.9 and 0.1",
                    PARTS_MAX);
    }
    return TW_OK;
}

tw_status tw_source_split(tw_source *s, const double *shares, size_t count, uint64_t seed,
                          tw_source **parts, tw_error *error)
{
    double sum = 0;
    TRY(check_shares(shares, count, &sum, error));
    tw_source *rest = source_retain(s);
    tw_status status = TW_OK;
    size_t made = 0;
    for (long double reached = 0; status == TW_OK && made < count;) {
        reached += shares[made];
        uint64_t end = (uint64_t)llroundl(reached / sum * (long double)s->count);
        uint64_t taken =
            made + 1 < count ? MIN(end, s->count) - (s->count - rest->count) : rest->count;
        uint64_t own_seed = mix64(mix64(seed + 1) + mix64(rest->count) + made);
        status = take(rest, taken, own_seed, false, &parts[made], error);
        made += status == TW_OK;
        tw_source *next = NULL;
        if (status == TW_OK && made < count) {
            status = take(rest, taken, own_seed, true, &next, error);
        }
        tw_source_close(rest);
        rest = next;
    }
    while (status != TW_OK && made > 0) {
        tw_source_close(parts[--made]);
        parts[made] = NULL;
    }
    return status;
}
