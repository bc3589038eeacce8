/* What a store and its backup remember of each other, as rows of the system bucket.
 *
 *     backup/self       In a store that has been backed up: its id, and the latest generation.
 *     backup/to/ID      In the same, for each of its backups: how far that has come.
 *     backup/from       In a backup: whose it is, and how far it has come.
 *
 * Each run of a backup starts a *generation*. From then on, each change notes its key in the
 * bucket's AREA_CHANGED, with the generation as its origin. A backup that is *done* up to a
 * generation has every change from before that generation began. The structs are stored field by
 * field. */
#pragma once

#include "store/catalog/catalog.h"

/* A backup that has not run for this long is forgotten, so its next run compares every row. */
#define BACKUP_FORGET_DAYS 45

typedef struct backup_self {
    uint64_t id;
    uint64_t generation; /* the time when it began, in nanoseconds, or more */
} backup_self;

typedef struct backup_target {
    uint64_t done;   /* or 0 */
    uint64_t needed; /* the changes of this generation and later ones must stay noted */
    uint64_t begun;  /* the generation of its latest run */
} backup_target;

typedef struct backup_origin {
    uint64_t source_id; /* 0 in a store that is no backup */
    uint64_t id;
    uint64_t done;
    uint64_t begun;         /* only the run with this generation may commit */
    uint64_t dropped_bytes; /* since it was last compacted */
} backup_origin;

tw_status backups_get_origin(catalog *c, backup_origin *origin, tw_error *error);

/* Rows are written past the ledger there, so this also makes the backups of this backup compare
 * every row at their next run. */
tw_status backups_set_origin(catalog *c, const backup_origin *origin, tw_error *error);

/* Starts a generation for the backup with that origin, and sets its `source_id` and `begun`. Its
 * `done` becomes 0 unless this store agrees. Sets `*is_ours` to false, and changes nothing, if it
 * is another store's backup. */
tw_status backups_begin(catalog *c, backup_origin *origin, bool *is_ours, tw_error *error);

/* Whether the changes since the run's start are all still noted. */
tw_status backups_is_remembered(catalog *c, const backup_origin *origin, bool *remembered,
                                tw_error *error);

/* Notes that the run is done, and gives the oldest generation that any backup still needs. */
tw_status backups_finish(catalog *c, const backup_origin *origin, uint64_t *needed,
                         tw_error *error);

/* For a backup that has been changed, before the notes that show this are deleted. */
tw_status backups_forget_origin(catalog *c, tw_error *error);

/* Forgets the backups that have not run for too long, and says whether any remain. */
tw_status backups_forget_stale(catalog *c, bool *any, tw_error *error);
