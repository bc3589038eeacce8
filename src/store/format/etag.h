/* ETags. MD5 runs at a fraction of a disk's speed, so only small objects get the plain one. */
#pragma once

#include "base/error.h"
#include "store/format/object.h"

#define ETAG_MD5_MAX_BYTES (8 * MIB)

tw_status etag_of_bytes(const void *data, size_t size, etag *tag, tw_error *error);

/* Sets an ETag with the suffix "-1": the MD5 of the block checksums, mixed with the time of the
 * write, since two versions can have the same checksums. */
tw_status etag_of_block_sums(slice sums, object_facts *facts, tw_error *error);

bool etag_equal(const etag *a, const etag *b);
void etag_format(const etag *tag, char text[ETAG_TEXT_BYTES]);
