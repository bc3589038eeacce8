#pragma once

#include "base/task.h"

/* Deletes one object; with `recursive`, also all under it as a folder, and then a bucket that is
 * named whole. Finding nothing to delete is an error. */
tw_status store_remove(tw_store *store, const char *address, bool recursive, task *t,
                       tw_error *error);
