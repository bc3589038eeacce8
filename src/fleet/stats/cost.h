/* Dollars for a million tokens that met the SLO. Offers compare across GPU models, but only on one
 * workload. */
#pragma once

#include "fleet/input/prices.h"
#include "fleet/stats/group.h"

/* How much more an offer costs than the cheapest, over all that was delivered. */
typedef struct cost_gap {
    double usd;
    double ratio;
    double price_usd; /* this and the next add up to `usd` */
    double performance_usd;
    buffer warnings; /* texts: why the two prices may not compare */
} cost_gap;

typedef struct offer_cost {
    offer offer;
    const group *group;
    const char *provider;
    const char *terms;
    size_t gpus; /* that were measured */
    double zone_tokens_per_s;
    double tokens_per_s_per_gpu[PERCENTILE_COUNT];
    double usd_per_million[PERCENTILE_COUNT]; /* NAN where no token met the SLO */
    size_t dead_gpus;                         /* that delivered no good token */
    double
        usd_per_million_delivered; /* all the money over all good tokens; NAN if there are none */
    size_t rank;                   /* from 1 */
    cost_gap gap;                  /* unless it is the cheapest */
} offer_cost;

typedef struct workload_cost {
    series_name name;
    buffer offers; /* of offer_cost, the cheapest first; at least one */
} workload_cost;

/* A list of workload_cost, from the groups of goodput. */
buffer fleet_costs(fleet *f, buffer groups, pool *memory);
