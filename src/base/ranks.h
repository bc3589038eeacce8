/* How many ranks of a job run on this host, as their launcher tells it in the environment. */
#pragma once

#include "base/base.h"

typedef struct local_ranks {
    uint64_t on_host;
    uint64_t in_slurm_task; /* more than 1 where a task is itself a launcher, such as torchrun */
} local_ranks;

/* Both counts are 1 at least. */
local_ranks local_ranks_count(void);
