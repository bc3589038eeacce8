/* S3's checksums and digests, behind one interface. */
#pragma once

#include "base/buffer.h"

#include <openssl/types.h>

#define CHECKSUM_MAX_BYTES 32
#define CHECKSUM_HEADER_PREFIX "x-amz-checksum-"

/* Records store these numbers. */
typedef enum checksum_kind {
    CHECKSUM_NONE = 0,
    CHECKSUM_CRC32 = 1,
    CHECKSUM_CRC32C = 2,
    CHECKSUM_CRC64NVME = 3,
    CHECKSUM_SHA1 = 4,
    CHECKSUM_SHA256 = 5,
    CHECKSUM_MD5 = 6, /* for ETags and Content-MD5; no x-amz-checksum- header has it */
} checksum_kind;

typedef struct checksum_traits {
    const char *name;    /* "CRC32C" */
    const char *header;  /* "x-amz-checksum-crc32c" */
    const char *element; /* "ChecksumCRC32C" */
    size_t size;
    uint64_t polynomial; /* 0 unless it is a CRC */
} checksum_traits;

extern const checksum_traits checksum_kinds[CHECKSUM_MD5 + 1];

/* By the name in any case, after `prefix`. CHECKSUM_NONE if there is no such kind. */
checksum_kind checksum_kind_of(slice text, const char *prefix);

typedef struct checksum {
    checksum_kind kind;
    uint8_t bytes[CHECKSUM_MAX_BYTES]; /* a CRC is big-endian */
} checksum;

static inline slice checksum_bytes(const checksum *sum)
{
    return (slice){(const char *)sum->bytes, checksum_kinds[sum->kind].size};
}

static inline bool checksum_equal(const checksum *a, const checksum *b)
{
    return a->kind == b->kind && slice_equal(checksum_bytes(a), checksum_bytes(b));
}

checksum checksum_of_crc(checksum_kind kind, uint64_t crc);

/* Extends a CRC over the `next_size` bytes that `next` covers. */
void checksum_join(checksum *sum, const checksum *next, uint64_t next_size);

bool checksum_decode(checksum_kind kind, slice base64, checksum *sum);

/* Zero is a hasher of CHECKSUM_NONE, which ignores its input. */
typedef struct hasher {
    checksum_kind kind;
    bool failed;
    uint64_t crc;
    EVP_MD_CTX *context;
} hasher;

/* Starts over; an earlier context is reused. */
void hasher_start(hasher *h, checksum_kind kind);
void hasher_add(hasher *h, slice data);

/* False if OpenSSL has failed since the start. */
bool hasher_finish(hasher *h, checksum *sum);

void hasher_close(hasher *h);

bool checksum_of(checksum_kind kind, slice data, checksum *sum);
