/* What this rank may use of the machine, where containers and other ranks limit that. */
#pragma once

#include "base/ranks.h"

typedef enum cgroup_resource {
    CGROUP_MEMORY, /* in bytes */
    CGROUP_CPU,    /* in thousandths of a core */
} cgroup_resource;

/* A rank's share of the cgroups' limits, from a list like /proc/self/cgroup and a tree like
 * /sys/fs/cgroup. UINT64_MAX if there is none. */
uint64_t cgroup_share(cgroup_resource resource, const char *list_path, const char *root,
                      local_ranks ranks);

/* The whole cores that are this rank's own. It is 1 at least, and errs on the low side. */
unsigned rank_cores(void);
