/* A manifest at an address that the user has given. A host keeps a copy, which starts as holes and
 * gets the pages that its ranks need. One thread at a time may use it. */
#pragma once

#include "transfer/host_reader.h"

/* Zeros may be closed too. It must not move. */
typedef struct saved_manifest {
    char *address; /* NULL unless it has been opened */
    char *store;
    dataset *file; /* is opened again in the child of a fork */
    host_reader reader;
    unsigned fork_generation;
} saved_manifest;

/* Opens the host's copy as `m`. TW_NOT_FOUND if there is no such object, and else as
 * manifest_check_header. */
tw_status saved_manifest_open(saved_manifest *s, const char *address, const char *store,
                              const char *cache_dir, manifest *m, tw_error *error);
void saved_manifest_close(saved_manifest *s);

/* As manifest_fill. Without a saved manifest, a page that is still missing is TW_CORRUPT. */
tw_status saved_manifest_fill(saved_manifest *s, manifest *m, buffer *missing, tw_error *error);

/* Whether that has failed for a reason that a new build would mend. */
static inline bool saved_manifest_is_lost(tw_status status)
{
    return status == TW_CORRUPT || status == TW_CHANGED || status == TW_NOT_FOUND;
}

/* All of `m` has been checked, and it is no copy. */
tw_status saved_manifest_write(const manifest *m, const char *address, const char *store,
                               tw_error *error);
