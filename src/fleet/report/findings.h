/* What the figures say, in sentences. They name no cause. */
#pragma once

#include "fleet/stats/analysis.h"

typedef struct finding {
    double weight; /* about the share of money or performance at stake */
    const char *text;
} finding;

/* A list of the few weightiest, in that order. */
buffer findings_of(const analysis *a, pool *memory);
