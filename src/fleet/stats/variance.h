#pragma once

#include "fleet/stats/population.h"

/* The components of a series' variance. */
typedef struct variance {
    double of[LEVEL_COUNT];
    double total;
} variance;

variance population_variance(const population *p);
