/* A disk that loses power.
 *
 * This program defines the C library's calls that write, sync and rename, so both the I/O seam and
 * SQLite's VFS come through here. While it records, each call is a moment at which the power may
 * go. Afterwards it makes, for each moment, what a disk may then hold: all that was synced, and
 * of each other write and each other change of a name all, nothing, or some sectors. */
#pragma once

#include "base/buffer.h"

/* It keeps all that is under LIVE, in the working folder. */
#define LIVE "live"
#define STORE_FOLDER "/store"
#define FILES_FOLDER "/files"

typedef struct disk_faults {
    unsigned calls_left; /* the call that counts this down to zero fails */
    int code;            /* with this; or with 0 the process dies, and no call works any more */
    bool dead;
    const char *ignored_syncs; /* a pattern of paths, or NULL */
} disk_faults;

extern disk_faults disk_fault;

/* The caller's clock, which each moment remembers. */
extern size_t disk_time;

/* Starts from an empty LIVE with a durable FILES_FOLDER. */
void disk_start(void);
void disk_stop(void);

/* Goes on to the next moment. False after the last, which follows all calls. */
bool disk_advance(size_t *time, uint64_t *random);

/* Replaces a folder by one state that a power cut at this moment may leave. */
void disk_write_image(const char *folder, uint64_t *random);

void remove_tree(const char *folder);

static inline uint64_t draw(uint64_t *random, uint64_t bound)
{
    return mix64(*random += 0x9e3779b97f4a7c15U) % bound;
}
