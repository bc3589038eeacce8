#include "fleet/stats/distribution.h"

#define STEADY_RANGE 0.02
#define OUTLIER_GPUS_MIN 5
#define OUTLIER_SCORE 3.5 /* Iglewicz and Hoaglin's, in robust standard deviations */
#define OUTLIER_GAP_MIN 0.02
#define OUTLIERS_LISTED_MAX 1000
#define MAD_TO_DEVIATION 1.4826

const level_name level_names[LEVEL_COUNT] = {
    [LEVEL_RUN] = {"Reruns on one GPU", "GPU", "run"},
    [LEVEL_GPU] = {"GPUs within a provider", "provider", "GPU"},
    [LEVEL_PROVIDER] = {"Between providers", "provider"},
};

distribution distribution_of(const double *sorted, size_t count, size_t hosts, size_t runs)
{
    static const double shares[PERCENTILE_COUNT] = {0.05, 0.5, 0.95};
    distribution d = {count, runs, .min = sorted[0], sorted[count - 1],
                      normalised_range_of(sorted, count)};
    for (size_t i = 0; i < PERCENTILE_COUNT; i++) {
        /* One GPU has a figure, but says nothing of a tail. */
        d.at[i] = count > 1 || i == P50 ? quantile_of(sorted, count, shares[i]) : NAN;
        d.intervals[i] = quantile_interval(sorted, count, hosts, shares[i]);
    }
    return d;
}

/* The ranges gather in the population's scratch space. */
static void layer_add(const population *p, layer *l, double range, size_t values, const char *name)
{
    if (isnan(range)) {
        return;
    }
    if (l->count == 0 || range > l->widest.range) {
        l->widest.name = name;
        l->widest.range = range;
        l->widest.values = values;
    }
    p->scratch[l->count++] = range;
    l->values += values;
    l->steady_share += range <= STEADY_RANGE * (1 + 1e-9);
}

static layer layer_finish(const population *p, layer l)
{
    sort_numbers(p->scratch, l.count);
    l.range = quantile_of(p->scratch, l.count, 0.5);
    l.steady_share /= (double)l.count;
    l.widest.name = pool_text(p->pool, l.count ? l.widest.name : "");
    return l;
}

static layer rerun_layer(const population *p, const gpu_runs *gpus, size_t count)
{
    layer l = {0};
    for (const gpu_runs *g = gpus; g < gpus + count; g++) {
        double range = normalised_range(g->readings[0].value, g->readings[g->runs - 1].value,
                                        g->mean, g->runs);
        layer_add(p, &l, range, g->runs, fleet_gpu(p->fleet, g->name));
    }
    return layer_finish(p, l);
}

void population_layers(const population *p, layer layers[LEVEL_COUNT])
{
    layers[LEVEL_RUN] = rerun_layer(p, p->gpus, p->count);
    layer l = {0};
    for (const provider_gpus *h = p->providers; h < p->providers + p->provider_count; h++) {
        layer_add(p, &l, normalised_range_of(h->medians, h->count), h->count,
                  fleet_provider(p->fleet, h->provider));
    }
    layers[LEVEL_GPU] = layer_finish(p, l);
    for (size_t i = 0; i < p->provider_count; i++) {
        p->scratch[i] = quantile_of(p->providers[i].medians, p->providers[i].count, 0.5);
    }
    sort_numbers(p->scratch, p->provider_count);
    double range = normalised_range_of(p->scratch, p->provider_count);
    layers[LEVEL_PROVIDER] = (layer){isnan(range) ? 0 : p->provider_count, .range = range};
}

buffer population_providers(const population *p)
{
    buffer list = {0};
    for (const provider_gpus *h = p->providers; h < p->providers + p->provider_count; h++) {
        provider_figures one = {h->provider, population_provider(p, h->provider),
                                distribution_of(h->medians, h->count, h->hosts, h->runs),
                                rerun_layer(p, h->gpus, h->count)};
        LIST_ADD(list, one);
    }
    LIST_SORT(list, provider_figures, figures.at[P50], -series_sign(p->series), name);
    return pool_keep(p->pool, list);
}

/* How far from the median a GPU must be to stand out. */
static double outlier_distance(const population *p)
{
    if (p->count < OUTLIER_GPUS_MIN) {
        return INFINITY;
    }
    for (size_t i = 0; i < p->count; i++) {
        p->scratch[i] = fabs(p->sorted[i] - p->median);
    }
    sort_numbers(p->scratch, p->count);
    return fmax(OUTLIER_SCORE * MAD_TO_DEVIATION * quantile_of(p->scratch, p->count, 0.5),
                OUTLIER_GAP_MIN * fabs(p->median));
}

/* The GPUs past a limit, on the side that `sign` points to. */
static outliers outliers_past(const population *p, double distance, double sign)
{
    outliers o = {.limit = p->median + sign * distance};
    size_t last = MIN(OUTLIERS_LISTED_MAX, p->count) - 1;
    double listed = p->sorted[sign > 0 ? p->count - 1 - last : last];
    for (const gpu_runs *g = p->gpus; g < p->gpus + p->count; g++) {
        bool past = sign * g->median > sign * o.limit;
        bool room = BUFFER_COUNT(o.listed, outlier) < OUTLIERS_LISTED_MAX;
        o.count += past;
        if (past && (sign * g->median > sign * listed || (g->median == listed && room))) {
            outlier one = {
                pool_text(p->pool, fleet_gpu(p->fleet, g->name)),
                population_provider(p, g->provider),
                g->median,
                g->median / p->median - 1,
                g->runs,
                pool_text(
                    p->pool,
                    string_text(&p->fleet->machines,
                                BUFFER_ITEMS(p->fleet->owners, gpu_owner)[g->name - 1].machine))};
            LIST_ADD(o.listed, one);
        }
    }
    LIST_SORT(o.listed, outlier, value, -sign, uuid);
    o.listed = pool_keep(p->pool, o.listed);
    o.listed = LIST_HEAD_OF(o.listed, outlier, OUTLIERS_LISTED_MAX);
    return o;
}

void population_outliers(const population *p, outliers *slow, outliers *fast)
{
    double distance = outlier_distance(p);
    *slow = outliers_past(p, distance, -series_sign(p->series));
    *fast = outliers_past(p, distance, series_sign(p->series));
}
