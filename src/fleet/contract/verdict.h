/* The result of `accept`: on the candidate machine if the fleet has one, and else on the fleet. */
#pragma once

#include "fleet/contract/contract.h"
#include "fleet/hosts.h"

/* From the best to the worst. */
typedef enum outcome {
    PASS,
    UNDECIDED,
    FAIL
} outcome;

extern const char *const fleet_outcomes[FAIL + 1];
extern const char *const machine_outcomes[FAIL + 1];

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

typedef struct retest {
    const char *uuid;
    const char *reason;
} retest;

typedef struct verdict {
    bool of_machine;
    double confidence;
    outcome outcome;
    buffer reasons; /* texts */
    buffer clauses; /* of clause_verdict */
    buffer retests;
    size_t more_to_pass, more_to_fail; /* allocations, for a fleet that is undecided; else 0 */
    bool of_cluster;                   /* every host is judged */
    bool samples;                      /* some clause is a percentile */
    bool sequential;
    host_list hosts;
    pool pool;
} verdict;

/* The verdict points into the contract. Free its pool after a failure too. */
tw_status contract_judge(const contract *c, const fleet *f, int64_t now_s, verdict *result,
                         tw_error *error);
