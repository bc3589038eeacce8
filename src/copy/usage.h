/* Counting objects and bytes under an address. */
#pragma once

#include "base/buffer.h"
#include "base/task.h"

typedef struct usage {
    uint64_t objects;
    uint64_t bytes;
    uint64_t versions; /* that are not current. Known only for a whole bucket of the store */
    uint64_t version_bytes;
} usage;

/* Hears of each folder directly under the address, or of each bucket, in the order of their names.
 */
typedef void usage_fn(void *context, slice name, const usage *part);

/* The address is a folder, one object, a glob, or "tw://" for all of the store's buckets. `visit`
 * may be NULL, and then a whole bucket of the store takes no listing. */
tw_status usage_measure(const char *store, const char *address, task *t, usage_fn *visit,
                        void *context, usage *total, tw_error *error);
