/* The state of one run of a backup, and what it agrees with the two stores. backup.c has the terms,
 * and the passes that copy. */
#pragma once

#include "store/catalog/backups.h"
#include "store/maintenance/mirror.h"
#include "store/read/list.h"

/* A bucket that the backup has, but for the keys that have changed since a generation. */
typedef struct ready_bucket {
    bucket_info info;
    uint64_t since;
} ready_bucket;

typedef struct backup {
    mirror mirror;
    bool incremental;
    backup_origin origin;
    buffer ready;          /* of ready_bucket */
    buffer buckets;        /* of bucket_info: the source's, at the latest look */
    catalog_rows settings; /* the source's, in the last pass */
    uint64_t total_bytes;
    uint64_t changed_keys;
    int pin_fd;
    int locks_fd;
    lease *lease;

    /* Of the work on one bucket or page. */
    const bucket_info *bucket;
    uint64_t since;
    const page *page;
} backup;

#define EACH(bucket, list)                                                                         \
    for (const bucket_info *(bucket) = BUFFER_ITEMS(list, bucket_info);                            \
         (bucket) && (bucket) < BUFFER_ITEMS(list, bucket_info) + BUFFER_COUNT(list, bucket_info); \
         (bucket)++)

/* Of the notes of changed keys, only those from `job->since` on matter. */
static inline bool backup_wants(const backup *job, const object *row, area which)
{
    return which != AREA_CHANGED || row->facts.origin >= job->since;
}

/* Refuses a backup that it may not overwrite, locks it, and pins the source's segments. */
tw_status backup_open(backup *job, tw_error *error);
void backup_close(backup *job);

/* Also lists the source's buckets. */
tw_status backup_begin_generation(backup *job, tw_error *error);

/* Tells the source that the run is done. Then the notes that no backup needs can be deleted. */
tw_status backup_end_generation(backup *job, tw_error *error);
tw_status backup_trim_notes(backup *job, tw_error *error);

typedef tw_status backup_fn(backup *job, catalog *c, tw_error *error);

/* Runs it in a transaction that reads. */
tw_status backup_look(backup *job, tw_store *store, backup_fn *run, tw_error *error);

/* Commits what is staged to the backup, together with what `more` changes. */
tw_status backup_commit(backup *job, backup_fn *more, tw_error *error);
mirror_commit_fn backup_commit_staged;

backup_fn backup_check_untouched;

/* Replaces the contents of `found` with a bucket_info for each of the users' buckets. */
tw_status backup_list_buckets(catalog *c, buffer *found, tw_error *error);

tw_status fail_taken_over(const backup *job, tw_error *error);
