/* Adding drives to a local store, and emptying them, while it is in use. store/drives.h has the
 * layout. */
#pragma once

#include "store/drives.h"
#include "store/store.h"

typedef struct drive_usage {
    drive drive;
    char folder[PATH_MAX];
    uint64_t segments;
    uint64_t bytes; /* of those, if the drive is there */
} drive_usage;

/* Appends a drive_usage for each drive, with the store's own folder first. */
tw_status store_list_drives(tw_store *store, buffer *found, tw_error *error);

/* The folder must exist. One that holds a drive of this store already, perhaps mounted elsewhere
 * before, or foreign, or leaving, becomes that drive and is active again. */
tw_status store_add_drive(tw_store *store, const char *folder, tw_error *error);

/* Moves the drive's segments to the others, and forgets it. The task counts segments. If it is cut
 * short, the drive stays leaving, and another call goes on. With `lost`, it instead forgets a
 * missing drive, whose objects a check then finds damaged. */
tw_status store_remove_drive(tw_store *store, const char *folder, bool lost, task *t,
                             tw_error *error);

/* Gives a link to each segment on a drive that lacks one. With `exclusive`, which needs
 * LOCK_COMPACT, it also removes the copies that an interrupted move has left. */
tw_status drives_tidy(const tw_store *store, bool exclusive, tw_error *error);
