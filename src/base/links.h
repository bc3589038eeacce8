/* Tells a path that has not been made from one that cannot be reached. */
#pragma once

#include "base/error.h"

/* For a path that gave ENOENT. TW_IO if the cause is a symbolic link on the way that leads nowhere,
 * as one to a drive that is not mounted does. */
tw_status path_check_links(const char *path, tw_error *error);
