/* What `cp`, `mv` or `sync` is asked to do. */
#pragma once

#include "base/buffer.h"

typedef struct sync_request {
    const char *store;
    const char *source; /* one object, a folder or a glob */
    const char *destination;
    bool recursive;       /* the source may be a folder, whose contents go into the destination */
    bool into_folder;     /* the destination is a folder, even for one object */
    bool skips_unchanged; /* what the destination has already */
    bool removes_source;
    bool deletes_extras; /* what the destination has and the source lacks */
    buffer excluded;     /* from glob_compile. Such names are neither copied nor deleted */

    /* With `dry_run` nothing is changed, and `announce` hears, on one thread at a time, what would
     * be. `source` is NULL for a delete. */
    bool dry_run;
    void (*announce)(void *context, const char *source, const char *destination, uint64_t size);
    void *context;
} sync_request;
