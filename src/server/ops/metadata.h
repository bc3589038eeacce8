/* Turns a request's headers into an object's metadata, and its checksums and parts into replies. */
#pragma once

#include "server/http/request.h"
#include "store/format/metadata.h"

typedef struct object_checksum {
    checksum sum;
    bool composite; /* of the parts' checksums, not of the bytes */
} object_checksum;

void metadata_add_checksum(buffer *metadata, const object_checksum *c);

/* Of CHECKSUM_NONE if there is none. */
object_checksum metadata_checksum(slice metadata);

/* The stored one, or else the CRC32C that every record has. */
object_checksum checksum_of_object(const object *o);

/* As base64, and if it is composite with "-parts". */
void reply_header_checksum(request *r, const object_checksum *c, uint32_t parts);
void xml_checksum(buffer *out, const object_checksum *c, uint32_t parts);

static inline const char *checksum_type(const object_checksum *c)
{
    return c->composite ? "COMPOSITE" : "FULL_OBJECT";
}

typedef struct object_part {
    uint64_t first;
    uint64_t size;
    checksum sum;
} object_part;

void part_encode(buffer *parts, uint64_t size, const checksum *sum);

/* Takes the first part off an ENTRY_PARTS value. Start `*part` as zeros. */
bool part_next(slice *parts, checksum_kind kind, object_part *part);

/* Adds to `r->metadata` the request's headers that an object keeps. */
s3_code metadata_take_headers(request *r);
