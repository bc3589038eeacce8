/* Sharing a local store among the users of a group.
 *
 * The store's folder decides. If its group may write to it, they can replace any file there
 * already. So each of the store's files then gets that group, and the right for it to read and
 * write, whatever the umask of the user who made the file. A cache's folder is its user's alone, so
 * nothing changes there. */
#pragma once

#include "store/store.h"

/* For a file or folder that this user has just made. `path` starts from the store's folder. */
void store_grant_group(const tw_store *store, const char *path);

/* The same for the files that every writer needs, some of which SQLite makes. */
void store_grant_group_common(const tw_store *store);
