/* Tells a path that has not been made from one that cannot be reached. */
#pragma once

#include "base/error.h"

/* For a path that is missing or empty. TW_IO if the cause is a symbolic link on the way that leads
 * nowhere, or an empty mount point of /etc/fstab. */
tw_status path_check_links(const char *path, tw_error *error);
