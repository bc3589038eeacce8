/* A view that draws its parent's samples in proportion to their weights, anew for each epoch.
 *
 * The samples lie on a line, each as long as its weight. The line is cut into as many equal strata
 * as there are draws, and each draw takes the sample at a random point of its stratum. So a sample
 * comes within two of its expected count in every epoch, and equal weights give each sample once.
 */
#include "feed/scan/source.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* The state is where each of the parent's draws ends on the line, whose strata have length 1. */
static uint64_t to_parent(const tw_source *s, uint64_t seed, uint64_t draw)
{
    const double *ends = s->state;
    /* Never at an edge, where the rounding of `ends` would decide. */
    double point = (double)draw + ((double)(mix64(mix64(seed + 5) + draw) >> 48) + 0.5) / 65536;
    uint64_t low = 0;
    for (uint64_t high = s->count - 1; low < high;) {
        uint64_t middle = low + (high - low) / 2;
        bool before = ends[middle] <= point;
        *(before ? &low : &high) = middle + before;
    }
    return low;
}

static uint64_t from_parent(const tw_source *s, uint64_t seed, uint64_t parent_draw)
{
    const double *ends = s->state;
    uint64_t draw = parent_draw > 0 ? (uint64_t)ends[parent_draw - 1] : 0;
    return draw >= s->count ? s->count : draw + (to_parent(s, seed, draw) < parent_draw);
}

static void close_weights(tw_source *s)
{
    free(s->state);
}

static const view_ops weights_ops = {.is_last = true,
                                     .has_parents_numbers = true,
                                     .to_parent = to_parent,
                                     .from_parent = from_parent,
                                     .close = close_weights};

static tw_status check_weights(const tw_source *s, const double *weights, size_t count,
                               tw_error *error)
{
    if (count != s->count) {
        return fail(error, TW_INVALID, "there are %zu weights for %" PRIu64 " samples", count,
                    s->count);
    }
    bool has_any = false;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(weights[i]) || weights[i] < 0) {
            return fail(error, TW_INVALID, "weight %zu is %g; expected a number from 0 up", i,
                        weights[i]);
        }
        has_any |= weights[i] > 0;
    }
    return has_any ? TW_OK : fail(error, TW_INVALID, "all the weights are 0");
}

tw_status tw_source_weight(tw_source *s, const double *weights, size_t count, tw_source **result,
                           tw_error *error)
{
    TRY(check_weights(s, weights, count, error));
    double *ends = calloc(count + 1, sizeof *ends);
    if (!ends) {
        return fail_memory(error);
    }
    long double total = 0;
    uint64_t digest = 0;
    for (size_t i = 0; i < count; i++) {
        uint64_t bits = 0;
        memcpy(&bits, &weights[i], sizeof bits);
        digest = mix64(digest + bits + 1);
        total += ends[i] = weights[source_sample(s, 0, i)];
    }
    long double reached = 0;
    for (size_t i = 0; i < count; i++) {
        reached += ends[i];
        ends[i] = (double)(reached / total * (long double)count);
    }
    return source_derive(s, &weights_ops, ends, count, digest, result, error);
}
