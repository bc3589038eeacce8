#pragma once

#include "base/task.h"

/* Writes the objects that an address has at one moment as files in a folder, and never outside it.
 * An object that cannot be written is a problem of the task, and the others go on. */
tw_status export_files(const char *store, const char *address, const char *folder, task *t,
                       tw_error *error);

/* Writes one object's verified bytes to a descriptor. */
tw_status export_stream(const char *store, const char *address, int fd, tw_error *error);
