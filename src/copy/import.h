#pragma once

#include "base/task.h"

/* Copies a folder's files, or one file, into the store, leaving out those that it holds already.
 * A file that cannot be copied is a problem of the task, and the others go on. `store` is as for
 * tw_store_open; it and the bucket are created if they are missing. */
tw_status import_files(const char *source, const char *store, const char *address, task *t,
                       tw_error *error);

typedef enum unpacking {
    UNPACK_NOTHING,
    UNPACK_IN_PLACE,     /* members go where their archive lies */
    UNPACK_INTO_FOLDERS, /* each archive's into a folder of its name */
} unpacking;

/* The same for a remote source, or for any whose archives are to be unpacked. */
tw_status import_listed(const char *source, const char *store, const char *address,
                        unpacking unpack, task *t, tw_error *error);
