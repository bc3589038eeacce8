/* Turning keys into paths that stay inside a folder. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Opens the folder in which a key's file lies, and with `creates` makes the folders that are
 * missing. It follows no link, since one could lead outside. It overwrites the slashes of `path`.
 * `*name` is the path's last part, which is empty for a folder's marker. */
tw_status path_open_parent(int root_fd, char *path, uint64_t size, bool creates, int *fd,
                           char **name, tw_error *error);

/* Appends a folder's absolute path, without links and with a '/' at its end. It need not exist. */
tw_status path_resolve(const char *folder, buffer *resolved, tw_error *error);
