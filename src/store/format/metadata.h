/* What a record holds beside the bytes: a list of entries. See docs/internals/formats.md. */
#pragma once

#include "base/error.h"
#include "s3/protocol/encoding.h"

/* The limits are S3's. The first counts the names of users' headers without their prefix. */
#define USER_HEADERS_MAX_BYTES (2 * KIB)
#define ALL_HEADERS_MAX_BYTES (8 * KIB)
#define USER_HEADER_PREFIX "x-amz-meta-"
#define OBJECT_TAGS_MAX 10
#define BUCKET_TAGS_MAX 50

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
    ENTRY_CORS = 16,    /* an element of a bucket's CORS rules; see server/ops/cors.c */
    ENTRY_POLICY = 17,  /* a bucket's, as it was sent */
    ENTRY_PUBLIC = 18,  /* what that policy allows; see server/auth/policy.h */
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

/* The usual spelling of a header that an object keeps besides its user's own; or NULL. */
const char *metadata_standard_header(slice name);

/* Adds tags in the order of their names, up to one more than any limit. `packed` has each name and
 * value as buffer_put_slice writes them. */
void metadata_add_tags(buffer *metadata, slice packed);

/* The limit that the headers are over, or 0. */
size_t metadata_header_limit_passed(slice metadata);

/* The tags must be in the order of their names. The messages are S3's. */
tw_status metadata_check_tags(slice metadata, size_t most, tw_error *error);

/* Both. */
tw_status metadata_check(slice metadata, size_t most_tags, tw_error *error);
