#pragma once

#include "fleet/stats/population.h"

typedef struct trend {
    size_t count; /* of the GPUs or allocations behind it; 0 if they are too few */
    double per_30_days;
    interval interval;
    bool found;
} trend;

typedef struct month_median {
    int year, month;
    size_t gpus;
    double p50;
} month_median;

typedef struct drift {
    trend same_gpus;
    trend new_gpus;
    buffer months;
} drift;

drift population_drift(const population *p);
