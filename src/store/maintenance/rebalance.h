/* Emptying a drive of a local store while it is in use. store/drives.h has the layout. */
#pragma once

#include "store/store.h"

/* Moves the drive's segments to the others, and forgets it. The task counts segments. If it is cut
 * short, the drive stays leaving, and another call goes on. With `lost`, it instead forgets a
 * missing drive, whose objects a check then finds damaged. */
tw_status store_remove_drive(tw_store *store, const char *folder, bool lost, task *t,
                             tw_error *error);
