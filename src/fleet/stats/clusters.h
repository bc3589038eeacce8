#pragma once

#include "fleet/stats/population.h"

typedef struct cluster_share {
    const char *provider;
    double gpus;
} cluster_share;

typedef struct cluster {
    size_t gpus;
    double p50;
    buffer providers; /* of cluster_share, the largest first */
} cluster;

typedef struct dip_test {
    const char *provider; /* NULL for a test of all GPUs */
    double dip;
    double p_value;
    double gap; /* between the two clusters, as a share; 0 if there is only one */
    cluster lower, upper;
} dip_test;

typedef struct clusters {
    bool tested; /* false for too few GPUs */
    dip_test all;
    buffer within_providers; /* the tests that found two, the widest gap first */
} clusters;

clusters population_clusters(const population *p);
