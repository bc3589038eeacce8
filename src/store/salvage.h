#pragma once

#include "base/task.h"

/* Builds a new catalog from the segments' directories, with the latest record of each key. The old
 * catalog is kept under another name. Nobody else may have the store open. */
tw_status store_salvage(tw_store *store, task *t, tw_error *error);
