/* Bytes of one remote dataset, kept on a local disk for all the processes of a host.
 *
 * It fills and then stays as it is: an epoch reads each sample once, so replacing old entries by
 * new ones would gain no hit. Whole datasets give way to others, the longest unused first.
 *
 * Nothing is synced or locked. Each hit is verified instead, so whatever a race, a crash or a disk
 * has spoiled is a miss, and is written anew. docs/internals/formats.md has the bytes. */
#pragma once

#include "base/io_queue.h"
#include "s3/client/call.h"

typedef struct cache cache;

typedef struct cache_request {
    const char *folder;
    uint64_t limit_bytes; /* for all datasets; 0 for half of the disk's free space */
    checksum identity;    /* a SHA-256 */
    uint64_t bytes;
    uint64_t entries; /* at most */
} cache_request;

/* Gives NULL if datasets that are in use have taken all the room. */
tw_status cache_open(const cache_request *request, cache **opened, tw_error *error);
void cache_close(cache *c);

/* For one thread. Starts as zeros. */
typedef struct cache_reader {
    io_queue *queue;
    bool queue_tried;
    buffer requests;
    buffer sums;
} cache_reader;

void cache_reader_close(cache_reader *r);

/* Serves what it can, moves the other reads to the front in their order, and returns how many
 * those are. A read is served only if the very same one was put. */
size_t cache_serve(cache *c, cache_reader *r, object_read *reads, size_t count);

/* Returns an errno value after the write that fails, and keeps nothing more from then on. */
int cache_put(cache *c, const object_read *reads, size_t count);
