#pragma once

#include "base/base.h"

/* Whether `path`, absolute and free of links, lies on a network file system according to `table`,
 * a file like /proc/self/mounts. Gives the file system's type. */
bool mount_is_network(const char *table, const char *path, char *type, size_t type_size);

/* Whether such a table, or /etc/fstab, has an entry for this very folder. */
bool mount_is_listed(const char *table, const char *folder);
