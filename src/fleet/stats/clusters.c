/* Whether the GPUs fall into two clusters, and where the line between them runs.
 *
 * The dip test decides whether there are two. If so, the sorted figures are split where their
 * summed distance from the two medians is least. */
#include "fleet/stats/clusters.h"

#include <stdlib.h>

#define GPUS_MIN 8
#define CLUSTER_GPUS_MIN 3
#define P_VALUE_MAX 0.02
#define PROVIDERS_MAX 20 /* past which the simulation cannot give so small a share of that */
#define GAP_MIN 0.01

/* The power of ten that all runs were rounded to, or 0. */
static double rounding_step(const population *p)
{
    int coarsest = (int)floor(log10(fmax(1, fabs(p->median) / 50)));
    for (int power = coarsest; power > coarsest - 6; power--) {
        double step = pow(10, power);
        size_t fitting = 0;
        while (fitting < p->runs &&
               fabs(remainder(p->readings[fitting].value, step)) < 1e-6 * step) {
            fitting++;
        }
        if (fitting == p->runs) {
            return step;
        }
    }
    return 0;
}

/* Rounding piles values up, and each pile would count as a mode. So each value moves at random
 * within its step. */
static double dip_without_rounding(const population *p, double step)
{
    double *scratch = p->scratch;
    uint64_t state = 1;
    for (size_t i = 0; i < p->count; i++) {
        scratch[i] = p->sorted[i] + step * (uniform_next(&state) - 0.5);
    }
    sort_numbers(scratch, p->count);
    return dip_of(scratch, p->count);
}

/* The summed distance of some sorted values from their median, given their running sums. */
static double spread(const double *sums, size_t first, size_t end)
{
    size_t half = (end - first) / 2;
    return (sums[end] - sums[end - half]) - (sums[first + half] - sums[first]);
}

/* How many GPUs are in the lower cluster. With means, a stray GPU would be a cluster. */
static size_t find_split(const population *p)
{
    double *sums = p->scratch;
    sums[0] = 0;
    for (size_t i = 0; i < p->count; i++) {
        sums[i + 1] = sums[i] + (p->sorted[i] - p->median);
    }
    size_t best = CLUSTER_GPUS_MIN;
    double least = INFINITY;
    for (size_t at = CLUSTER_GPUS_MIN; at + CLUSTER_GPUS_MIN <= p->count; at++) {
        double cost = spread(sums, 0, at) + spread(sums, at, p->count);
        best = cost < least ? at : best;
        least = fmin(cost, least);
    }
    return best;
}

static cluster cluster_of(const population *p, size_t first, size_t end)
{
    buffer shares = {0};
    for (const provider_gpus *h = p->providers; h < p->providers + p->provider_count; h++) {
        size_t count = 0;
        for (size_t i = 0; i < h->count; i++) {
            count += h->medians[i] >= p->sorted[first] && h->medians[i] <= p->sorted[end - 1];
        }
        if (count > 0) {
            cluster_share share = {population_provider(p, h->provider), (double)count};
            LIST_ADD(shares, share);
        }
    }
    LIST_SORT(shares, cluster_share, gpus, -1, provider);
    return (cluster){end - first, quantile_of(p->sorted + first, end - first, 0.5),
                     pool_keep(p->pool, shares)};
}

static dip_test test(const population *p, double step, double risk)
{
    dip_test t = {.dip = dip_of(p->sorted, p->count)};
    t.p_value = dip_p_value(step > 0 ? dip_without_rounding(p, step) : t.dip, p->count);
    if (t.p_value > risk) {
        return t;
    }
    size_t split = find_split(p);
    double lower = quantile_of(p->sorted, split, 0.5);
    double upper = quantile_of(p->sorted + split, p->count - split, 0.5);
    double gap = (upper - lower) / fmax(fabs(lower), fabs(upper));
    if (gap >= GAP_MIN) {
        t.gap = gap;
        t.lower = cluster_of(p, 0, split);
        t.upper = cluster_of(p, split, p->count);
    }
    return t;
}

/* One provider's two clusters can be lost among the others' GPUs. The providers share the risk. */
static buffer test_providers(const population *p, double step)
{
    buffer list = {0};
    size_t count =
        p->provider_count > 1 && p->provider_count <= PROVIDERS_MAX ? p->provider_count : 0;
    for (provider_gpus *h = p->providers; h < p->providers + count; h++) {
        population own = {
            p->fleet,       .count = h->count,   .sorted = h->medians,  .median = p->median,
            .providers = h, .provider_count = 1, .scratch = p->scratch, .pool = p->pool};
        dip_test t =
            h->count >= GPUS_MIN ? test(&own, step, P_VALUE_MAX / (double)count) : (dip_test){0};
        if (t.gap > 0) {
            t.provider = population_provider(p, h->provider);
            LIST_ADD(list, t);
        }
    }
    LIST_SORT(list, dip_test, gap, -1, provider);
    return pool_keep(p->pool, list);
}

clusters population_clusters(const population *p)
{
    if (p->count < GPUS_MIN) {
        return (clusters){0};
    }
    double step = rounding_step(p);
    dip_test all = test(p, step, P_VALUE_MAX);
    return (clusters){true, all, test_providers(p, step)};
}
