#include "feed/order/stretch.h"

#include <stdlib.h>

__extension__ typedef unsigned __int128 wide;

typedef struct sample_span {
    uint64_t place; /* of its first sample, in its list */
    uint64_t first;
    uint64_t count;
    uint64_t group;
} sample_span;

/* Collects the places from `from` to `to` of a sequence that is given to it span by span. */
typedef struct collector {
    stretch *into;
    uint64_t from;
    uint64_t to;
    uint64_t reached;
} collector;

static void collect(collector *c, uint64_t first, uint64_t count, uint64_t group)
{
    uint64_t start = MAX(c->reached, c->from);
    uint64_t end = MIN(c->reached + count, c->to);
    if (start < end) {
        sample_span added = {c->into->size, first + (start - c->reached), end - start, group};
        buffer_append(&c->into->runs, &added, sizeof added);
        c->into->size += added.count;
    }
    c->reached += count;
}

static const sample_span *span_at(const stretch *s, uint64_t place)
{
    const sample_span *found = BUFFER_ITEMS(s->runs, sample_span);
    for (size_t count = BUFFER_COUNT(s->runs, sample_span); count > 1; count -= count / 2) {
        found += found[count / 2].place <= place ? count / 2 : 0;
    }
    return found;
}

static void collect_places(collector *c, const stretch *s, uint64_t from, uint64_t to)
{
    for (const sample_span *r = from < to ? span_at(s, from) : NULL; from < to; r++) {
        uint64_t count = MIN(r->place + r->count, to) - from;
        collect(c, r->first + (from - r->place), count, r->group);
        from += count;
    }
}

/* ---- Strands ---- */

/* Cuts at the edge of a group that is nearest to each even share. */
static void cut_strands(stretch *s, unsigned strands)
{
    const sample_span *spans = BUFFER_ITEMS(s->runs, sample_span);
    const sample_span *end = spans + BUFFER_COUNT(s->runs, sample_span);
    s->strands = strands;
    for (unsigned k = 1; k < strands && s->size > 0; k++) {
        uint64_t even = (uint64_t)((wide)s->size * k / strands);
        const sample_span *first = span_at(s, even);
        const sample_span *last = first;
        while (first > spans && first[-1].group == first->group) {
            first--;
        }
        while (last + 1 < end && last[1].group == last->group) {
            last++;
        }
        uint64_t after = last->place + last->count;
        s->cuts[k] = even - first->place <= after - even ? first->place : after;
    }
    s->cuts[strands] = s->size;
}

/* Where each strand stands once `taken` samples of the stretch are in shuffle buffers. */
static void find_edges(const stretch *s, uint64_t taken, uint64_t edges[STRANDS_MAX])
{
    for (unsigned k = 0; k < s->strands; k++) {
        uint64_t rest = s->size - s->cuts[k];
        uint64_t own = rest ? (uint64_t)((wide)taken * (s->cuts[k + 1] - s->cuts[k]) / rest) : 0;
        edges[k] = s->cuts[k] + own;
        taken -= own;
    }
}

/* ---- Sequences ---- */

static uint64_t rank_start(const partition *d, uint64_t rank)
{
    return rank * (d->places / d->world_size) + MIN(rank, d->places % d->world_size);
}

static void collect_groups(collector *c, const order *o, const group_map *groups)
{
    permutation p;
    permutation_init(&p, groups->count, o->seed);
    for (uint64_t i = 0; i < groups->count && c->reached < c->to; i++) {
        uint64_t group = o->options.shuffle == TW_SHUFFLE_NONE ? i : permutation_at(&p, i);
        uint64_t first = groups->start(groups->context, o->seed, group);
        collect(c, first, groups->start(groups->context, o->seed, group + 1) - first, group);
    }
}

/* What one rank of a past partition has not delivered of its stretch. */
static void collect_unread(collector *c, const order *o, size_t depth, uint64_t rank,
                           const stretch *s)
{
    const partition *d = &BUFFER_ITEMS(o->past, partition)[depth];
    permutation p;
    uint64_t first = order_permute_past_buffer(o, depth, rank, &p);
    bool *delivered = calloc(p.size + 1, sizeof *delivered);
    c->into->runs.failed |= !delivered;
    for (uint64_t at = first; delivered && at < partition_done(d); at++) {
        delivered[permutation_at(&p, at - first)] = true;
    }
    uint64_t starts[STRANDS_MAX];
    uint64_t ends[STRANDS_MAX];
    find_edges(s, first, starts);
    find_edges(s, first + p.size, ends);
    const bool *next = delivered;
    for (unsigned k = 0; delivered && k < s->strands; k++) {
        uint64_t unread = starts[k];
        for (uint64_t place = starts[k]; place < ends[k]; place++) {
            if (*next++) {
                collect_places(c, s, unread, place);
                unread = place + 1;
            }
        }
        collect_places(c, s, unread, s->cuts[k + 1]);
    }
    free(delivered);
}

/* The places of a sequence that lead to some of the next one's. */
typedef struct window {
    uint64_t from;
    uint64_t to;
    uint64_t first_rank;
    uint64_t end_rank;
} window;

static window window_before(const partition *d, window next)
{
    uint64_t done = partition_done(d);
    window w = {0};
    while (rank_start(d, w.first_rank + 1) - done * (w.first_rank + 1) <= next.from) {
        w.first_rank++;
    }
    w.end_rank = w.first_rank + 1;
    while (rank_start(d, w.end_rank) - done * w.end_rank < next.to) {
        w.end_rank++;
    }
    w.from = rank_start(d, w.first_rank);
    w.to = rank_start(d, w.end_rank);
    return w;
}

/* Replaces `s`, which holds the places `w` of a past partition, by `next` of what that left. */
static void advance(stretch *s, const order *o, size_t depth, window w, window next)
{
    const partition *d = &BUFFER_ITEMS(o->past, partition)[depth];
    stretch left = {0};
    collector c = {&left, next.from, next.to, w.from - partition_done(d) * w.first_rank};
    for (uint64_t rank = w.first_rank; rank < w.end_rank && !left.runs.failed; rank++) {
        stretch own = {0};
        collect_places(&(collector){&own, 0, UINT64_MAX}, s, rank_start(d, rank) - w.from,
                       rank_start(d, rank + 1) - w.from);
        left.runs.failed |= own.runs.failed;
        if (!own.runs.failed) {
            cut_strands(&own, (unsigned)o->block_samples);
            collect_unread(&c, o, depth, rank, &own);
        }
        stretch_free(&own);
    }
    stretch_free(s);
    *s = left;
}

tw_status stretch_open(stretch *s, const order *o, const group_map *groups, tw_error *error)
{
    size_t depth = BUFFER_COUNT(o->past, partition);
    window *windows = calloc(depth + 1, sizeof *windows);
    if (!windows) {
        return fail_memory(error);
    }
    /* A rank that has only padding takes another's sample. */
    uint64_t rank = o->options.rank % o->now.places;
    windows[depth] = (window){rank_start(&o->now, rank), rank_start(&o->now, rank + 1)};
    for (size_t i = depth; i-- > 0;) {
        windows[i] = window_before(&BUFFER_ITEMS(o->past, partition)[i], windows[i + 1]);
    }
    stretch_free(s);
    collect_groups(&(collector){s, windows->from, windows->to}, o, groups);
    for (size_t i = 0; i < depth && !s->runs.failed; i++) {
        advance(s, o, i, windows[i], windows[i + 1]);
    }
    free(windows);
    if (s->runs.failed) {
        return fail_memory(error);
    }
    cut_strands(s, (unsigned)o->block_samples);
    return TW_OK;
}

void stretch_free(stretch *s)
{
    buffer_free(&s->runs);
    *s = (stretch){0};
}

void stretch_samples(const stretch *s, const order *o, uint64_t buffer_number, uint64_t *numbers,
                     size_t slice_ends[STRANDS_MAX])
{
    uint64_t first = order_batch_start(o, order_buffer_start(o, buffer_number));
    uint64_t end = order_batch_start(o, order_buffer_start(o, buffer_number + 1));
    uint64_t real_end = MIN(end, order_padding_start(o));
    uint64_t starts[STRANDS_MAX];
    uint64_t ends[STRANDS_MAX];
    find_edges(s, first, starts);
    find_edges(s, real_end, ends);
    for (unsigned k = 0; k < s->strands; k++) {
        const sample_span *r = span_at(s, starts[k]);
        for (uint64_t place = starts[k]; place < ends[k]; place++) {
            r += place == r->place + r->count;
            *numbers++ = r->first + (place - r->place);
        }
        slice_ends[k] = (k > 0 ? slice_ends[k - 1] : 0) + ends[k] - starts[k];
    }
    if (real_end < end) {
        const sample_span *last = span_at(s, s->size - 1);
        *numbers = last->first + last->count - 1;
    }
}
