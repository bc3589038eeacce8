/* What a record holds beside the bytes: a list of entries. See docs/internals/formats.md. */
#pragma once

#include "server/http/request.h"

/* Records store these numbers. */
typedef enum entry_kind {
    ENTRY_HEADER = 1, /* to send with the object */
    ENTRY_TAG = 2,
    ENTRY_CHECKSUM = 3, /* see object_checksum */
    ENTRY_PARTS = 4,    /* each one's size, and its checksum if the object has one */
    ENTRY_UPLOAD = 5,   /* the id of the upload that made the object */
    ENTRY_ACL = 6,      /* "private" or "public-read" */
    ENTRY_LOCATION = 7, /* a bucket's */
    ENTRY_KEY = 8,      /* an upload's */
} entry_kind;

#define ENTRIES(kind) (1U << (kind))

void metadata_add(buffer *metadata, entry_kind kind, slice name, slice value);

/* Adds those of `from` whose kinds are in the set. */
void metadata_add_some(buffer *metadata, slice from, unsigned kinds);

/* False if a newer version wrote it. */
bool metadata_is_readable(slice metadata);

/* Gives the next entry of a kind. Start `*at` as 0. */
bool metadata_next(slice metadata, entry_kind kind, size_t *at, field *entry);

/* The first one's value. Its data is NULL if there is none. */
slice metadata_value(slice metadata, entry_kind kind);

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
