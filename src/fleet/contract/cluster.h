/* What a contract asks of every host. Nothing here is a sample, so there is no risk to weigh. */
#pragma once

#include "fleet/contract/evidence.h"
#include "fleet/contract/outcome.h"

/* Notes the hosts that miss a clause, or that it cannot judge. Fills in the counts, which are of
 * hosts, and the worst figure as the estimate. */
outcome cluster_judge_clause(const evaluation *v, const clause *c, const evidence *e,
                             clause_verdict *into);

/* For a percentile that has failed: notes the hosts that missed its limit. */
void cluster_note_misses(const evaluation *v, const clause *c, const evidence *e);

/* The number and the model of each host's GPUs, and their health. */
outcome cluster_judge_hosts(const evaluation *v);
