/* A catalog dump is a copy of a replica in S3. With it, a new node need not replay the whole log.
 */
#pragma once

#include "store/shared/shared.h"

#define DUMP_FOLDER "snapshots/"

/* The position in the log that a dump of this name holds; 0 if it is no dump's name. */
int64_t dump_position(const char *name);

/* Makes one if the log has grown enough, and no other node has taken that on. */
tw_status dump_if_due(tw_store *store, task *t, tw_error *error);

/* Brings the catalog to the newest dump that is sound, which must lie past `position`. */
tw_status dump_restore(tw_store *store, int64_t position, tw_error *error);
