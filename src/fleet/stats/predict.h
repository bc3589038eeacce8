/* How well each microbenchmark predicts serving throughput, over the GPUs that have both. */
#pragma once

#include "fleet/stats/population.h"

typedef struct predictor {
    series_name name;
    size_t gpus;
    double r;
    interval interval;
    double r2;
} predictor;

typedef struct prediction {
    series_name name;
    buffer predictors; /* the best first */
} prediction;

/* A list of predictions, one for each serving setup that has a predictor. */
buffer fleet_predictions(const fleet *f, pool *memory);
