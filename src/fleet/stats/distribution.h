/* A series' distribution: percentiles, providers, the three layers, and outlying GPUs.
 * Here and in the other results, NAN stands for what the data cannot say, and texts are printable.
 */
#pragma once

#include "fleet/stats/population.h"

enum {
    P5,
    P50,
    P95,
    PERCENTILE_COUNT
};

/* Of some GPUs' figures. */
typedef struct distribution {
    size_t gpus;
    size_t runs;
    double at[PERCENTILE_COUNT];
    interval intervals[PERCENTILE_COUNT];
    double min, max, range;
} distribution;

typedef struct level_name {
    const char *title;
    const char *member; /* what has a range at that level */
    const char *value;  /* and what the range is of */
} level_name;

extern const level_name level_names[LEVEL_COUNT];

/* The variation at one level: the median normalised range of its GPUs or providers. */
typedef struct layer {
    size_t count;  /* of those; 0 if the level was not measured */
    size_t values; /* behind their ranges; 0 for LEVEL_PROVIDER, which has no widest */
    double range;
    struct {
        const char *name;
        double range;
        size_t values;
    } widest;
    double steady_share; /* of the ranges, those within 2% */
} layer;

typedef struct provider_figures {
    string_id id;
    const char *name;
    distribution figures;
    layer reruns;
} provider_figures;

typedef struct outlier {
    const char *uuid;
    const char *provider;
    double value;
    double from_p50;
    size_t runs;
    const char *host;
} outlier;

typedef struct outliers {
    size_t count;
    double limit;
    buffer listed; /* the furthest first */
} outliers;

distribution distribution_of(const double *sorted, size_t count, size_t hosts, size_t runs);

/* A list of provider_figures, the best first. */
buffer population_providers(const population *p);

void population_layers(const population *p, layer layers[LEVEL_COUNT]);
void population_outliers(const population *p, outliers *slow, outliers *fast);
