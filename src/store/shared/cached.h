/* Fills the cache with a shared store's segments, in the layout of s3/cache/pieces.h. Readers
 * verify what they read, and have a range that fails fetched again.
 *
 * When the disk takes no more, filling gives TW_NO_SPACE, and readers go past the cache. */
#pragma once

#include "base/error.h"
#include "base/object_read.h"
#include "store/format/segment.h"

/* Past its limit, the cache is trimmed to this share of it. */
#define CACHED_TRIM_PERCENT 80

/* Opens the segment's file for reading, and makes an empty one if there is none. On a full disk it
 * may give an empty file that has no name, and takes no bytes. */
tw_status cached_open(const tw_store *store, uint32_t id, int *fd, tw_error *error);

/* Fetches what the ranges lack, in ascending order. With `ahead`, more if reads seem to follow each
 * other. A segment that the S3 back end lacks is TW_CORRUPT. */
tw_status cached_fill(const tw_store *store, uint32_t id, int fd, const file_span *ranges,
                      size_t count, bool ahead, tw_error *error);

/* The same for many segments side by side, about `memory_bytes` at a time. Each read's `object` is
 * a segment's id. It leaves out what others are fetching, so cached_fill must follow. */
tw_status cached_prefetch(const tw_store *store, const object_read *reads, size_t count,
                          uint64_t memory_bytes, tw_error *error);

/* Fetches a range into memory, and keeps nothing. `data` ends where the segment does. */
tw_status cached_read_past(const tw_store *store, uint32_t id, file_span range, buffer *data,
                           tw_error *error);

/* Stops filling until a time on the monotonic clock. A process warns of it once. */
void cached_pause(const tw_store *store, int64_t until_ns, const char *folder, int code);

/* Keeps a segment that this node has written, through a descriptor that may write. */
void cached_adopt(const tw_store *store, int fd, uint64_t size);

/* Removes files until they take at most so many bytes. */
void cached_trim(const tw_store *store, uint64_t bytes);
