/* The drives that a local store has, and what is on them. store/drives.h has the layout. */
#pragma once

#include "store/drives.h"
#include "store/store.h"

/* What a file or a link is called until it is whole. */
#define INCOMING_NAME "incoming"

typedef struct drive_usage {
    drive drive;
    char folder[PATH_MAX];
    uint64_t segments;
    uint64_t bytes; /* of those, if the drive is there */
} drive_usage;

/* Appends a drive_usage for each drive, with the store's own folder first. */
tw_status store_list_drives(tw_store *store, buffer *found, tw_error *error);

/* Replaces the contents of `all` with a drive each. A shared store is refused. */
tw_status drives_of_store(const tw_store *store, buffer *all, tw_error *error);

/* Finds the drive by the folder that it was added as, or by what that folder holds. */
const drive *drives_find(const tw_store *store, const buffer *all, const char *folder);

/* The folder that it was added as, and the store's own folder inside that one. */
const char *drive_shown_folder(const tw_store *store, const drive *d, char folder[PATH_MAX]);
void drive_own_folder(const char *folder, const drive *d, char path[PATH_MAX + 32]);

bool drive_has_segment(const tw_store *store, uint32_t segment, const drive *d);
