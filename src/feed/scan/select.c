/* A view of the samples that a user lists. */
#include "feed/scan/source.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct selected {
    uint64_t *parent_draws; /* rising */

    /* Only if the list is out of order. */
    uint64_t *sample_of;
    uint64_t *draw_of;
} selected;

static uint64_t to_parent(const tw_source *s, uint64_t seed, uint64_t draw)
{
    return ((const selected *)s->state)->parent_draws[draw];
}

static uint64_t from_parent(const tw_source *s, uint64_t seed, uint64_t parent_draw)
{
    uint64_t low = 0;
    for (uint64_t high = s->count; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        bool before = to_parent(s, seed, middle) < parent_draw;
        *(before ? &low : &high) = middle + before;
    }
    return low;
}

static uint64_t sample_of(const tw_source *s, uint64_t draw)
{
    return ((const selected *)s->state)->sample_of[draw];
}

static uint64_t draw_of(const tw_source *s, uint64_t sample)
{
    return ((const selected *)s->state)->draw_of[sample];
}

static void free_selected(selected *list)
{
    free(list->parent_draws);
    free(list->sample_of);
    free(list->draw_of);
    free(list);
}

static void close_selection(tw_source *s)
{
    free_selected(s->state);
}

static const view_ops sorted_ops = {
    .to_parent = to_parent, .from_parent = from_parent, .close = close_selection};

static const view_ops reordered_ops = {.to_parent = to_parent,
                                       .from_parent = from_parent,
                                       .sample_of = sample_of,
                                       .draw_of = draw_of,
                                       .close = close_selection};

static int compare_samples(const void *a, const void *b, void *draws)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    const uint64_t *of = draws;
    return of[left] != of[right] ? (of[left] > of[right] ? 1 : -1)
                                 : (left > right) - (left < right);
}

static bool sort(selected *list, size_t count)
{
    uint64_t *given = list->draw_of = list->parent_draws;
    list->parent_draws = calloc(count, sizeof(uint64_t));
    list->sample_of = calloc(count, sizeof(uint64_t));
    if (!list->parent_draws || !list->sample_of) {
        return false;
    }
    for (size_t i = 0; i < count; i++) {
        list->sample_of[i] = i;
    }
    qsort_r(list->sample_of, count, sizeof(uint64_t), compare_samples, given);
    for (size_t i = 0; i < count; i++) {
        list->parent_draws[i] = given[list->sample_of[i]];
        list->draw_of[list->sample_of[i]] = i;
    }
    return true;
}

tw_status tw_source_select(tw_source *s, const uint64_t *wanted, size_t count, tw_source **result,
                           tw_error *error)
{
    for (size_t i = 0; i < count; i++) {
        if (wanted[i] >= s->count) {
            return source_find_row(s, wanted[i], &(uint64_t){0}, error);
        }
    }
    selected *list = calloc(1, sizeof *list);
    if (!list || !(list->parent_draws = calloc(count + 1, sizeof(uint64_t)))) {
        free(list);
        return fail_memory(error);
    }
    uint64_t digest = count;
    bool is_sorted = true;
    for (size_t i = 0; i < count; i++) {
        list->parent_draws[i] = source_draw(s, wanted[i]);
        is_sorted &= i == 0 || list->parent_draws[i] >= list->parent_draws[i - 1];
        digest = mix64(digest + wanted[i] + 1);
    }
    if (!is_sorted && !sort(list, count)) {
        free_selected(list);
        return fail_memory(error);
    }
    return source_derive(s, is_sorted ? &sorted_ops : &reordered_ops, list, count, digest, result,
                         error);
}
