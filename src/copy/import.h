#pragma once

#include "base/task.h"

/* Copies a folder's files, or one file, into the store, leaving out those that it holds already.
 * A file that cannot be copied is a problem of the task, and the others go on. `store` is as for
 * tw_store_open; it and the bucket are created if they are missing. */
tw_status import_files(const char *source, const char *store, const char *address, task *t,
                       tw_error *error);
