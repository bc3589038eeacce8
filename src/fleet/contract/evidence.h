/* What the runs prove about one clause of a contract.
 *
 * The unit of evidence is the allocation: its GPUs share a host, so they are not independent, and
 * it is as good as the worst of them. Allocations that share a GPU are one unit, so that renting
 * a GPU again, like running it again, adds nothing. */
#pragma once

#include "fleet/contract/contract.h"
#include "fleet/input/prices.h"
#include "fleet/stats/hosts.h"

/* A GPU's figure, times the clause's sign so that more is better. It is -INFINITY for a GPU that
 * failed, and NAN for one whose runs prove nothing. */
typedef struct gpu_score {
    string_id gpu;
    uint32_t run; /* its latest */
    double score;
} gpu_score;

typedef struct evidence {
    const setup *setup; /* NULL if none has the metric */
    buffer gpus;        /* gpu_scores, of the fleet */
    buffer candidate;   /* and of the candidate machine */
    double *units;      /* the scores of those that have one, the worst first */
    size_t unit_count;
    size_t doubtful_units;
    buffer offers; /* for a clause of cost: at most one for each provider */
} evidence;

/* What all clauses share. */
typedef struct evaluation {
    const contract *contract;
    const fleet *fleet;
    int64_t now_s;
    uint8_t *admitted; /* for each run: whether it is in scope, and young enough */
    uint32_t *latest;  /* for each GPU: its last admitted run of any kind, from 1 */
    uint32_t *unit_of; /* for each GPU: another of its unit, or itself */
    bool *measured;    /* for each GPU: whether some clause has scored it */
    size_t expired;    /* runs */
    host_list *hosts;  /* of the fleet, or of the candidate machine; NULL for a draft */
    json_t *retests;   /* GPU to reason */
} evaluation;

/* Free each after a failure too. */
tw_status evaluation_open(evaluation *v, tw_error *error);
void evaluation_free(evaluation *v);

/* Lists the hosts that the contract is about, even those whose runs are too old to count. */
tw_status evaluation_open_hosts(evaluation *v, host_list *hosts, pool *memory, tw_error *error);

tw_status evidence_gather(evaluation *v, const clause *c, evidence *e, tw_error *error);
void evidence_free(evidence *e);

bool contract_covers_offer(const contract *c, const fleet *f, const offer *o);

/* Once all clauses are scored: asks for a test of each GPU that is in use and has had none. */
void evaluation_find_new_gpus(evaluation *v);
