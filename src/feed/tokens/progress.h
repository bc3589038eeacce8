/* Works out where a rank stands, from the stages of a saved state. */
#pragma once

#include "feed/tokens/plan.h"

/* Starts an epoch, or goes on from `states` unless that is NULL. Then it ignores `epoch`. */
tw_status progress_open(progress *p, const token_plan *plan, uint64_t epoch, json_t *states,
                        uint32_t rank, uint32_t world_size, tw_error *error);
void progress_free(progress *p);
