/* An object's record. The catalog and the segments hold the same bytes; see
 * docs/internals/formats.md. */
#pragma once

#include "base/buffer.h"

/* The unit that a checksum covers. */
#define BLOCK_BYTES (64 * KIB)

#define DIGEST_BYTES 16
#define ETAG_TEXT_BYTES 48

/* A run of an object's bytes in one segment. If it has more than one block, the blocks' checksums
 * follow it there. An empty extent is an anchor: it keeps alive the segment whose directory
 * describes an object that has no bytes there. */
typedef struct extent {
    uint32_t segment;
    uint32_t size;
    uint64_t offset;
    uint32_t crc; /* of all its bytes */
} extent;

typedef struct etag {
    uint8_t digest[DIGEST_BYTES];
    uint32_t parts; /* 0: the digest is the MD5 of the bytes */
} etag;

/* Records store these numbers. */
enum {
    LIFE_HAS_ID = 1,  /* it is an S3 version other than "null" */
    LIFE_MARKER = 2,  /* it is a delete marker, and has no bytes */
    LIFE_RETIRED = 4, /* it is no longer current, and its row's key has a suffix */
};

/* When a row has been current; see catalog/lifetimes.h. All zeros take no room in a record. */
typedef struct lifetime {
    uint64_t born;    /* the bucket's epoch when it became current */
    uint64_t ended;   /* and when it stopped being so, in a row that is kept for a snapshot */
    uint64_t version; /* orders the S3 versions of a key: about the time of the commit, or 0 */
    uint64_t flags;
} lifetime;

/* What stays the same when an object moves. */
typedef struct object_facts {
    int64_t modified_ns;
    uint64_t origin; /* the io_stamp of the file that it was imported from, or 0 */
    etag etag;
    slice metadata;
    lifetime life;
} object_facts;

/* A decoded record, pointing into the encoded one. */
typedef struct object {
    slice key;
    slice record;
    slice extents; /* for extent_next */
    uint64_t size;
    object_facts facts;
} object;

static inline uint64_t block_count(uint64_t size)
{
    return divide_up(size, BLOCK_BYTES);
}

static inline uint64_t extent_table_bytes(uint64_t size)
{
    return size > BLOCK_BYTES ? block_count(size) * sizeof(uint32_t) : 0;
}

/* A row's key without the zero byte and the suffix that a retired row's has. */
static inline slice key_without_suffix(slice key)
{
    const char *end = key.size > 0 ? memchr(key.data, '\0', key.size) : NULL;
    return (slice){key.data, end ? (size_t)(end - key.data) : key.size};
}

static inline bool lifetime_equal(const lifetime *a, const lifetime *b)
{
    return memcmp(a, b, sizeof *a) == 0;
}

void extent_encode(buffer *extents, const extent *e);

/* Takes the first extent off `extents`; false once there is none. */
bool extent_next(slice *extents, extent *e);

/* Replaces the contents of `record`. */
void object_encode(buffer *record, slice key, slice extents, const object_facts *facts);

/* False if the record is damaged, or is another key's. */
bool object_decode(slice key, slice record, object *decoded);

/* Appends the checksum of each block of `data` to an array of uint32_t. */
void block_sums_append(buffer *sums, const void *data, size_t size);

/* The checksum of `size` bytes, from those of their blocks. */
uint32_t block_sums_join(const uint32_t *sums, uint64_t size);

/* The checksum of all the extents' bytes. */
uint32_t extents_crc(slice extents);

/* Whether both come from the same write, wherever their bytes lie now. */
bool object_has_same_bytes(const object *a, const object *b);

/* The extents of a row that has no bytes. */
slice extents_none(void);

uint64_t extents_size(slice extents);
