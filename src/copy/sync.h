/* Copying, moving and mirroring between any two addresses. */
#pragma once

#include "base/task.h"
#include "copy/sync_request.h"

/* An object that cannot be copied is a problem of the task, and the others go on. It adds to
 * `*removed` the objects that it has removed, on either side. */
tw_status sync_run(const sync_request *request, task *t, uint64_t *removed, tw_error *error);
