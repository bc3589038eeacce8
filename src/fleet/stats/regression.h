#pragma once

#include "fleet/stats/population.h"

typedef struct term {
    double squares;
    size_t degrees;
    double share; /* of all squares */
} term;

typedef struct regression {
    term provider, gpu, month, residual;
    double r2, adjusted_r2;
} regression;

regression population_regression(const population *p);
