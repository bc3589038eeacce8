/* One series, GPU by GPU. A GPU's figure is the median of its runs.
 *
 * The GPUs of a host share its cooling and its power, so intervals count hosts. Hosts of unequal
 * size count as fewer, by Kish's effective sample size. A GPU with no named host is one itself. */
#pragma once

#include "fleet/fleet.h"
#include "fleet/stats/statistics.h"

/* Where figures vary: between the reruns of a GPU, the GPUs of a provider, and providers. */
typedef enum level {
    LEVEL_RUN,
    LEVEL_GPU,
    LEVEL_PROVIDER,
    LEVEL_COUNT
} level;

/* With copies of what is asked of its run, which would else be a cache miss each time. */
typedef struct reading {
    double value;
    int64_t time_s;
    uint64_t rental;
    string_id gpu;
    uint32_t run;
    uint16_t month;
} reading;

typedef struct gpu_runs {
    string_id name;
    string_id provider;
    const reading *readings; /* from the least value up */
    size_t runs;
    double median;
    double mean;
    double squares; /* about the mean */
} gpu_runs;

/* One provider's GPUs, from the least median up. */
typedef struct provider_gpus {
    string_id provider;
    const gpu_runs *gpus;
    double *medians;
    size_t count;
    size_t runs;
    size_t hosts;
} provider_gpus;

typedef struct population {
    const fleet *fleet;
    const series *series;
    reading *readings;
    size_t runs;
    gpu_runs *gpus; /* provider after provider */
    size_t count;
    size_t hosts;
    double *sorted; /* all GPUs' medians */
    double median;
    provider_gpus *providers;
    size_t provider_count;
    double *scratch; /* room for count + 1, for any statistic to use */
    pool *pool;      /* for the results */
} population;

/* False if memory runs out, which the pool then knows. Free it in any case. */
bool population_open(population *p, const fleet *f, const series *s, pool *memory);
void population_free(population *p);

/* How many hosts so many of its GPUs count as. */
size_t population_hosts(const population *p, size_t gpus);

/* A provider's name, for a result. */
const char *population_provider(const population *p, string_id provider);

/* What a result is of. */
typedef struct series_name {
    const series *series;
    const setup *setup;
    const char *gpu, *kind, *workload, *metric;
} series_name;

series_name population_name(const population *p);
