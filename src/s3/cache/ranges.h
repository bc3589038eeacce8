/* The cache's layout for one s3:// dataset: a hash table of the ranges that were read, and their
 * bytes back to back, all in one file.
 *
 * It fills and then stays as it is: an epoch reads each sample once, so replacing old entries by
 * new ones would gain no hit.
 *
 * Entries are not locked. Each hit is verified instead, so whatever a race, a crash or a disk
 * has spoiled is a miss, and is written anew. docs/internals/formats.md has the bytes. */
#pragma once

#include "base/error.h"
#include "base/io_queue.h"
#include "base/object_read.h"
#include "s3/protocol/checksum.h"

typedef struct range_cache range_cache;

typedef struct range_cache_request {
    const char *folder;
    uint64_t limit_bytes; /* for all datasets; 0 for half of the disk's free space */
    checksum identity;    /* a SHA-256 */
    uint64_t bytes;
    uint64_t entries; /* at most */
} range_cache_request;

/* Gives NULL if datasets that are in use have taken all the room. */
tw_status range_cache_open(const range_cache_request *request, range_cache **opened,
                           tw_error *error);
void range_cache_close(range_cache *c);

/* For one thread. Starts as zeros. */
typedef struct range_reader {
    io_queue *queue;
    bool queue_tried;
    buffer requests;
    buffer sums;
} range_reader;

void range_reader_close(range_reader *r);

/* Serves what it can, moves the other reads to the front in their order, and returns how many
 * those are. A read is served only if the very same one was put. */
size_t range_cache_serve(range_cache *c, range_reader *r, object_read *reads, size_t count);

/* Returns an errno value after the write that fails, and keeps nothing more from then on. */
int range_cache_put(range_cache *c, const object_read *reads, size_t count);
