/* An *index* counts only the unread places. Rounds divide indices, and `intervals` turns those
 * into places. */
#include "feed/order/share.h"

#include "base/invariant.h"

/* More than any run leaves: each change of ranks adds a few for each rank. */
#define INTERVALS_MAX (1U << 24)

typedef struct interval {
    uint64_t index;
    uint64_t place;
    uint64_t count;
} interval;

/* Each rank's positions from `first` on, for `size` of them. */
typedef struct share_round {
    uint64_t first;
    uint64_t size;
} share_round;

static share_round round_of(const share *s, uint64_t position)
{
    INVARIANT(s->world_size > 0 && s->pass_items > 0);
    uint64_t left = s->left_in_pass ? s->left_in_pass : s->pass_items;
    uint64_t needed = (position + 1) * s->world_size;
    if (!s->in_stretches || (needed > left && !s->repeats)) {
        return (share_round){position, 1};
    }
    if (needed <= left) {
        return (share_round){0, left / s->world_size};
    }
    uint64_t end = left + align_up(needed - left, s->pass_items);
    uint64_t first = (end - s->pass_items) / s->world_size;
    return (share_round){first, end / s->world_size - first};
}

/* The unread places that follow each other from an index on. */
static interval interval_from(const share *s, uint64_t index)
{
    if (index >= s->interval_items) {
        return (interval){index, s->frontier + (index - s->interval_items), UINT64_MAX};
    }
    const interval *all = BUFFER_ITEMS(s->intervals, interval);
    size_t low = 0;
    for (size_t high = BUFFER_COUNT(s->intervals, interval); high - low > 1;) {
        *(all[(low + high) / 2].index <= index ? &low : &high) = (low + high) / 2;
    }
    uint64_t within = index - all[low].index;
    return (interval){index, all[low].place + within, all[low].count - within};
}

static uint64_t index_of(const share *s, share_round r, uint32_t rank, uint64_t position)
{
    return r.first * s->world_size + rank * r.size + (position - r.first);
}

uint64_t share_place(const share *s, uint32_t rank, uint64_t position)
{
    return interval_from(s, index_of(s, round_of(s, position), rank, position)).place;
}

/* Adds the places of `s`'s indices from `first` to `end`. */
static void keep_unread(const share *s, uint64_t first, uint64_t end, share *next)
{
    while (first < end) {
        interval run = interval_from(s, first);
        run = (interval){next->interval_items, run.place, MIN(run.count, end - first)};
        size_t count = BUFFER_COUNT(next->intervals, interval);
        interval *last = count > 0 ? &BUFFER_ITEMS(next->intervals, interval)[count - 1] : NULL;
        if (last && last->place + last->count == run.place) {
            last->count += run.count;
        } else {
            buffer_append(&next->intervals, &run, sizeof run);
        }
        next->interval_items += run.count;
        first += run.count;
    }
}

static uint64_t unread_before(const share *s, uint64_t end)
{
    uint64_t count = end - MIN(s->frontier, end);
    for (size_t i = 0; i < BUFFER_COUNT(s->intervals, interval); i++) {
        const interval *run = &BUFFER_ITEMS(s->intervals, interval)[i];
        count += MIN(run->count, end - MIN(run->place, end));
    }
    return count;
}

tw_status share_after(const share *s, const uint64_t *taken, uint32_t world_size, share *next,
                      tw_error *error)
{
    INVARIANT(s->pass_items > 0);
    *next = (share){s->pass_items, s->in_stretches, s->repeats, world_size};
    uint64_t least = UINT64_MAX;
    uint64_t most = 0;
    for (uint32_t rank = 0; rank < s->world_size; rank++) {
        least = MIN(least, taken[rank]);
        most = MAX(most, taken[rank]);
    }
    uint64_t position = round_of(s, least).first;
    for (uint64_t visits = 0; position < most; visits += s->world_size) {
        if (visits > 16ULL * INTERVALS_MAX ||
            BUFFER_COUNT(next->intervals, interval) > INTERVALS_MAX) {
            return fail(error, TW_INVALID, "the ranks' states are too far apart to be one run's");
        }
        share_round r = round_of(s, position);
        position = r.first + r.size;
        for (uint32_t rank = 0; rank < s->world_size; rank++) {
            keep_unread(s, index_of(s, r, rank, clamp(taken[rank], r.first, position)),
                        index_of(s, r, rank, position), next);
        }
    }
    uint64_t end = position * s->world_size;
    keep_unread(s, end, s->interval_items, next);
    next->frontier = interval_from(s, MAX(end, s->interval_items)).place;
    if (next->intervals.failed) {
        return fail_memory(error);
    }
    uint64_t pass_end = align_up(interval_from(next, 0).place + 1, s->pass_items);
    next->left_in_pass = unread_before(next, pass_end);
    next->read_items = s->repeats ? next->frontier - next->interval_items
                                  : s->pass_items - unread_before(next, s->pass_items);
    return TW_OK;
}

void share_free(share *s)
{
    buffer_free(&s->intervals);
}
