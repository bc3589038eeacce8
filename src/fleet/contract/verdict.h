/* The result of `accept`: on the candidate machine if the fleet has one, and else on the fleet. */
#pragma once

#include "fleet/contract/outcome.h"
#include "fleet/stats/hosts.h"

extern const char *const fleet_outcomes[FAIL + 1];
extern const char *const machine_outcomes[FAIL + 1];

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
