/* How processes tell each other what they use: locks on single bytes of one empty file.
 *
 * A lock belongs to the descriptor that took it, and the kernel drops it when that closes, so a
 * killed process leaves none behind. The child of a fork does not inherit them. Shared locks need
 * only read access, so they work on a read-only mount. One descriptor pins any number of segments.
 *
 * The kernel does not say which process holds such a lock. So the holder of a lock that others may
 * be refused for signs it: it also locks a byte whose offset spells its process id. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#define LOCKS_NAME "locks"

#define LOCK_OPEN 0    /* shared by all who have the store open; exclusive to rebuild it */
#define LOCK_CREATE 1  /* exclusive to create the catalog */
#define LOCK_COMPACT 2 /* exclusive to compact */
#define LOCK_WAITING 3 /* shared by those who wait for their turn to commit */
#define LOCK_KEYS 4    /* exclusive to change the access keys */
#define LOCK_DUMP 5    /* in a shared store's cache: exclusive to make a snapshot, */
#define LOCK_RESTORE 6 /* to restore one, */
#define LOCK_TRIM 7    /* and to remove files */
#define LOCK_RECOVER 8 /* exclusive while LOCK_OPEN is, for recovery.h; openers wait for it */
#define LOCK_SEGMENTS ((uint64_t)1 << 32)
#define LOCK_PINNED(segment) (LOCK_SEGMENTS + (segment))      /* a reader may need it */
#define LOCK_WRITING(segment) (2 * LOCK_SEGMENTS + (segment)) /* a commit may still point at it */

/* Without `write`, a store that has no such file gives -1, which the functions below accept. */
tw_status locks_open(int folder_fd, bool write, int *fd, tw_error *error);

tw_status lock_shared(int fd, uint64_t first, uint64_t count, tw_error *error);
tw_status lock_shared_in_turn(int fd, uint64_t byte, tw_error *error);
tw_status lock_exclusive(int fd, uint64_t byte, tw_error *error);
void lock_release(int fd, uint64_t first, uint64_t count);

/* Does not wait. That another descriptor holds the byte is no failure: `*taken` is then false. */
tw_status lock_try_exclusive(int fd, uint64_t byte, bool *taken, tw_error *error);

/* For a message, such as "process 4711 (tensorwell compact)", or "another process". */
typedef struct lock_holder {
    char name[160];
} lock_holder;

/* One of those who hold LOCK_OPEN or LOCK_COMPACT through another descriptor. */
lock_holder lock_find_holder(int fd, uint64_t byte);

/* One who holds an exclusive POSIX lock, which is SQLite's kind, on a part of any file. */
lock_holder lock_find_writer(const char *path);

/* Whether another descriptor holds the byte. In doubt, true. */
bool lock_is_held(int fd, uint64_t byte);
