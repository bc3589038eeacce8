/* How much host memory the snapshots may take: half of it, for all of the host's ranks together. */
#pragma once

#include "base/error.h"

/* Counts this much more as held by this process, or fails with TW_NO_MEMORY. */
tw_status budget_take(uint64_t size, tw_error *error);
void budget_give_back(uint64_t size);
