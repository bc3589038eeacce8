/* The GPUs that are slow beside the others of their own provider. Among all GPUs they can hide in
 * the differences between providers. */
#pragma once

#include "fleet/stats/hosts.h"
#include "fleet/stats/population.h"

typedef struct slow_group {
    const char *provider;
    size_t gpus, of_gpus;
    double p50, provider_p50;
} slow_group;

/* A list of slow_group, at most one for each provider. The hosts of GPUs that are far behind are
 * noted, unless `hosts` is NULL. */
buffer population_slow_groups(const population *p, host_list *hosts);
