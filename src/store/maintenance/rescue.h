/* Takes snapshots and versions out of a damaged catalog, into the one that replaces it. Segments
 * describe their objects, but not which were current when, so a rebuild alone would lose them. */
#pragma once

#include "store/catalog/catalog.h"

typedef struct rescued_bucket {
    int64_t id;    /* in the new catalog */
    bool is_whole; /* none of its rows was lost, so it needs nothing from the segments */
} rescued_bucket;

/* Copies each bucket that has snapshots or versioning, as far as `from` can be read, and appends a
 * rescued_bucket for it. If rows were lost, that is a problem of the task, and the bucket's
 * snapshots get names that end in ".incomplete". It fails only if `to` does. */
tw_status rescue_history(catalog *from, catalog *to, task *t, buffer *rescued, tw_error *error);
