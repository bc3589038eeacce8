/* The folder in which a host keeps manifests. Where it cannot be written, they go to temporary
 * files, and each run builds its own. */
#pragma once

#include "base/base.h"
#include "base/error.h"

typedef struct manifest_cache {
    int folder_fd; /* or -1 */
    int lock_fd;
    char name[40];
    bool has_waited; /* for the lock */
} manifest_cache;

/* For the manifest with this key. `folder` is NULL for the default; a key of 0 keeps nothing. */
void manifest_cache_open(manifest_cache *c, const char *folder, uint64_t key);
void manifest_cache_close(manifest_cache *c);

/* Waits while another process builds the manifest. The lock lasts until the close. */
tw_status manifest_cache_lock(manifest_cache *c, tw_error *error);
void manifest_cache_unlock(manifest_cache *c);

/* The kept file, or -1. It is in use until it is closed. With `create`, one that is missing is made
 * empty. */
int manifest_cache_find(const manifest_cache *c, bool create);
bool manifest_cache_is_in_use(const manifest_cache *c);

/* Those who use the kept file can go on. */
void manifest_cache_remove(const manifest_cache *c);

/* An empty file with no name. */
tw_status manifest_cache_new_file(const manifest_cache *c, int *fd, tw_error *error);

/* Keeps a complete one if it can. It removes manifests that nobody has used for a month, and the
 * least recently used ones past half of the disk's free space. */
bool manifest_cache_keep(const manifest_cache *c, int fd);
