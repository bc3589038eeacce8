/* The cache on a local disk of what comes from S3. All the processes of a host share it, and any
 * part of it may be deleted at any time. Nothing is synced, so readers verify what they read.
 *
 * This file has the rules that hold for all of it: the limit, eviction and a full disk. Whole files
 * are evicted, the least recently used first. A file has one of two layouts: ranges.h holds the
 * many small objects of an s3:// dataset, and pieces.h one segment of a shared store. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <errno.h>

/* For what is cached unasked: `given`, else $TENSORWELL_CACHE_DIR, else a folder in the user's
 * cache. False if the user has no home. */
bool cache_default_folder(const char *given, char path[PATH_MAX]);

/* Replaces 0 with $TENSORWELL_CACHE_SIZE, if that is set. */
tw_status cache_read_limit(uint64_t *bytes, tw_error *error);

/* For a limit that is still 0: half of the space that is free, or that the cache takes already. */
uint64_t cache_default_limit(int folder_fd, uint64_t taken_bytes);

/* Counts as a use of a file. False if the file has been evicted. */
bool cache_touch(int fd);

typedef struct cache_file {
    char name[72];
    uint64_t size;
    uint64_t disk_bytes;
    int64_t used_ns;

    /* The caller sets these for cache_evict, which leaves the file alone if it does not count. */
    bool counts;
    bool is_mapped; /* so removing it frees nothing yet, and it goes last */
    uint64_t bytes; /* its part of the limit */
} cache_file;

/* Appends a cache_file for each file in the folder. */
void cache_list(int folder_fd, buffer *files);

/* Removes files until those that count have at most `keep_bytes`, and returns how many bytes they
 * have then. A file stays as long as some process holds its `flock`. */
uint64_t cache_evict(int folder_fd, buffer *files, uint64_t keep_bytes);

static inline bool cache_disk_is_full(int code)
{
    return code == ENOSPC || code == EDQUOT;
}

/* A write has failed, and readers go on without the cache. A process warns of it once. */
void cache_warn(const char *folder, int code);
