/* A lease keeps a reader's segments for longer than the grace period. It is an object that lists
 * them, which a thread writes three times in each grace period. A short reader never writes one. */
#pragma once

#include "store/store.h"

/* `ids` is an array of uint32_t. Close the lease after a failure too. */
tw_status lease_open(const tw_store *store, slice ids, lease **opened, tw_error *error);

/* Makes a lease that a child has inherited its own, since the parent may end first. */
tw_status lease_start(lease *l, tw_error *error);

void lease_close(lease *l);
