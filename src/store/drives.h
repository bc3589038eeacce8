/* The drives that a local store keeps its segments on.
 *
 *     STORE/drives/ID           a link to FOLDER/tensorwell-ID, for each drive that has been added
 *     STORE/drives/ID.leaving   an empty file: the drive is being emptied, and gets no new segments
 *     STORE/segments/N.seg      the segment, or a link to ../drives/ID/N.seg
 *
 * So whoever opens a segment needs to know nothing of drives, the catalog does not change when a
 * segment moves, and a rebuilt catalog finds them all. The store's own folder is a drive too, whose
 * id is DRIVE_HOME.
 *
 * A drive is *missing* if its tensorwell-ID cannot be reached, as under a mount point with nothing
 * mounted. It is *foreign* unless it has a file that is named after the inode of the store's
 * folder. A copy of that folder has the same links, and must not delete what the original needs, so
 * it only reads from such a drive. */
#pragma once

#include "store/format/segment.h"

#include <limits.h>

#define DRIVES_NAME "drives"
#define DRIVE_HOME "home"
#define DRIVE_FOLDER_PREFIX "tensorwell-"
#define DRIVE_ID_DIGITS 8
#define DRIVE_PATH_BYTES 64
#define DRIVES_MAX 256

/* Segments are smaller in a store with several drives, so that a dataset is spread over all. */
#define DRIVE_SEGMENT_BYTES (128 * MIB)

typedef enum drive_state {
    DRIVE_ACTIVE,
    DRIVE_LEAVING,
    DRIVE_FOREIGN,
    DRIVE_MISSING,
} drive_state;

typedef struct drive {
    char id[DRIVE_ID_DIGITS + 1];
    drive_state state;
    uint64_t free_bytes;
    uint64_t total_bytes;
} drive;

static inline bool drive_is_home(const drive *d)
{
    return strcmp(d->id, DRIVE_HOME) == 0;
}

/* Paths start from the store's folder, whose descriptor these take. The ints are errno values. */

/* Appends a `drive` for each, with the store's own first. */
int drives_list(int folder_fd, buffer *found);

/* Changes whenever a drive is added, or begins or ends leaving. 0 if there has never been one. */
uint64_t drives_stamp(int folder_fd);

/* The folder with the drive's segments, or a file in it if `name` is not NULL. */
const char *drive_path(const drive *d, const char *name, char path[DRIVE_PATH_BYTES]);
const char *drive_segment_path(const drive *d, uint32_t segment, char path[DRIVE_PATH_BYTES]);
const char *drive_leaving_path(const drive *d, char path[DRIVE_PATH_BYTES]);
int drive_owner_path(int folder_fd, const drive *d, char path[DRIVE_PATH_BYTES]);

/* The FOLDER that the drive was added as. Not for DRIVE_HOME. */
const char *drive_folder(int folder_fd, const drive *d, char folder[PATH_MAX]);

/* The drive that a segment's name leads to. A segment that is no link of ours is at home. */
drive drive_of_segment(int folder_fd, uint32_t segment);

/* How many more bytes of segments it may take. The rest is for the catalog, and for deletes. */
uint64_t drive_room(const drive *d);

/* Picks an active drive with room for so many bytes, or else the one with the most room. Over a run
 * of numbers, each is picked in proportion to its room. NULL if none is active. */
const drive *drives_choose(const buffer *all, uint32_t number, uint64_t bytes);

/* The room of all active drives together. */
uint64_t drives_room(int folder_fd);

/* Makes a link at `path` to the segment's file on an added drive. */
int drive_link_segment(int folder_fd, const drive *d, uint32_t segment, const char *path);

/* Removes the file for good, and then its link. The caller syncs SEGMENTS_NAME. */
int drives_unlink_segment(int folder_fd, uint32_t segment);

/* Appends the id of each segment that a folder names, ascending, to an array of uint32_t. */
int drives_list_segments(int folder_fd, const char *path, buffer *ids);
