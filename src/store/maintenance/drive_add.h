/* Adding a drive to a local store while it is in use. store/drives.h has the layout. */
#pragma once

#include "store/store.h"

/* The folder must exist. One that holds a drive of this store already, perhaps mounted elsewhere
 * before, or foreign, or leaving, becomes that drive and is active again. */
tw_status store_add_drive(tw_store *store, const char *folder, tw_error *error);

/* ---- Steps that removing a drive takes too. Those without an error give an errno, or 0. ---- */

/* Changes to the drives exclude each other, and compaction. Closing `*locks_fd` ends the turn. */
tw_status drives_wait_for_turn(const tw_store *store, task *t, int *locks_fd, tw_error *error);

int drives_make_folder(const tw_store *store);

/* Makes an empty file, whose name is all that it says. */
int drives_make_marker(const tw_store *store, const char *path);

/* A drive has one owner. `path` is the store's own folder on it. */
int drive_remove_owners(const char *path);
