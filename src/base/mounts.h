#pragma once

#include "base/base.h"

/* Whether `path`, absolute and free of links, lies on a network file system according to `table`,
 * a file like /proc/self/mounts. Gives the file system's type. */
bool mount_is_network(const char *table, const char *path, char *type, size_t type_size);
