/* Locks by which the processes on one machine tell each other what they use in a store.
 *
 * Terms:
 *     lock       A shared or exclusive lock on one byte of the empty file LOCKS_NAME. The offset of
 *                the byte says what is locked.
 *     pin        A shared lock that keeps a segment from being removed.
 *     signature  A second lock, whose offset encodes the holder's process id. The kernel does not
 * say who holds a lock, so this lets a message name the process.
 *
 * A lock belongs to the descriptor that took it, and the kernel drops it when that closes. So a
 * killed process leaves none behind, and two descriptors in one process exclude each other. The
 * child of a fork inherits none. Shared locks need only read access, so they work on a read-only
 * mount.
 *
 * Compaction and its rivals never wait for each other. They rely on order instead:
 *   - A writer takes LOCK_WRITING before the segment has a row, and keeps it until its last commit
 *     there. So a segment that has a row and no such lock gets no new objects.
 *   - A reader pins all segments, reads the catalog, and unpins those that it does not need.
 *     Compaction changes the rows first, and looks for pins afterwards. So either it sees the pin,
 *     or the reader sees the new rows. */
#pragma once

#include "base/base.h"
#include "base/error.h"

#define LOCKS_NAME "locks"

#define LOCK_OPEN 0    /* shared by all who have the store open; exclusive to rebuild it */
#define LOCK_CREATE 1  /* exclusive to create the catalog */
#define LOCK_COMPACT 2 /* exclusive to compact */
#define LOCK_WAITING 3 /* shared by those who wait for their turn to commit */
#define LOCK_KEYS 4    /* exclusive to change the access keys */
#define LOCK_DUMP 5    /* in a shared store's cache: exclusive to make a catalog dump, */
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
