/* How one clause of a contract came out. */
#pragma once

#include "fleet/contract/contract.h"

/* From the best to the worst. */
typedef enum outcome {
    PASS,
    UNDECIDED,
    FAIL
} outcome;

typedef struct gpu_verdict {
    const char *uuid;
    const char *provider;
    const char *host;
    double value; /* infinite if it failed */

    /* For a machine. */
    outcome outcome;
    double percentile; /* among the fleet's other GPUs */
    size_t fleet_gpus;
} gpu_verdict;

typedef struct clause_verdict {
    const clause *clause;
    const char *metric, *gpu, *workload;
    outcome outcome;
    buffer listed; /* of gpu_verdict: all of a machine's, or a fleet's misses, the worst first */

    /* For a fleet. */
    size_t allocations, gpus, misses, doubtful;
    double estimate, proven;
    size_t more_to_pass, more_to_fail;
} clause_verdict;
