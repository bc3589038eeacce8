/* How a reader of a shared store keeps its segments for longer than the grace: an object that lists
 * them, which a thread writes anew three times in each grace. A short reader never writes one. */
#pragma once

#include "store/store.h"

#define LEASE_FOLDER "readers/"

/* `ids` is an array of uint32_t. Close the lease after a failure too. */
tw_status lease_open(const tw_store *store, slice ids, lease **opened, tw_error *error);

/* Makes a lease that a child has inherited its own, since the parent may end first. */
tw_status lease_start(lease *l, tw_error *error);

void lease_close(lease *l);
