/* A group is one series, with all that the statistics say of it. */
#pragma once

#include "fleet/stats/clusters.h"
#include "fleet/stats/distribution.h"
#include "fleet/stats/drift.h"
#include "fleet/stats/regression.h"
#include "fleet/stats/slow_groups.h"
#include "fleet/stats/variance.h"

typedef struct group {
    const fleet *fleet;
    series_name name;
    bool headline; /* reports give it in full */
    distribution figures;
    buffer providers; /* of provider_figures */
    layer layers[LEVEL_COUNT];
    variance variance;
    regression regression;
    clusters clusters;
    outliers slow, fast;
    buffer slow_groups;
    drift drift;
} group;
