/* All the results of `fleet`. src/fleet/report prints them. */
#pragma once

#include "fleet/stats/cost.h"
#include "fleet/stats/predict.h"

typedef struct analysis {
    fleet *fleet;
    size_t records;
    int64_t first_s, last_s; /* NO_TIME if no run has a time */
    buffer groups;           /* those of one setup follow each other */
    buffer costs;            /* of workload_cost */
    buffer predictions;
    host_list hosts;
    pool pool;
} analysis;

/* The results point into the fleet. Free their pool after a failure too. */
tw_status fleet_analyse(fleet *f, analysis *a, tw_error *error);
