#include "s3/protocol/checksum.h"

#include "base/crc32c.h"
#include "base/fork.h"
#include "base/text.h"
#include "s3/protocol/crc.h"
#include "s3/protocol/encoding.h"

#include <isa-l/crc.h>
#include <openssl/evp.h>
#include <pthread.h>
#include <strings.h>

const checksum_traits checksum_kinds[] = {
    {"", "", "", 0, 0},
    {"CRC32", "x-amz-checksum-crc32", "ChecksumCRC32", 4, CRC32_POLYNOMIAL},
    {"CRC32C", "x-amz-checksum-crc32c", "ChecksumCRC32C", 4, CRC32C_POLYNOMIAL},
    {"CRC64NVME", "x-amz-checksum-crc64nvme", "ChecksumCRC64NVME", 8, CRC64_POLYNOMIAL},
    {"SHA1", "x-amz-checksum-sha1", "ChecksumSHA1", 20, 0},
    {"SHA256", "x-amz-checksum-sha256", "ChecksumSHA256", 32, 0},
    {"MD5", "", "", 16, 0},
};

/* Fetched once: a fetch takes a lock, and longer than hashing a small object. */
static EVP_MD *digests[CHECKSUM_MD5 + 1];
static pthread_once_t digests_once = PTHREAD_ONCE_INIT;

static void digests_fetch(void)
{
    for (size_t kind = CHECKSUM_SHA1; kind <= CHECKSUM_MD5; kind++) {
        digests[kind] = EVP_MD_fetch(NULL, checksum_kinds[kind].name, "-fips");
    }
}

checksum_kind checksum_kind_of(slice text, const char *prefix)
{
    size_t skip = strlen(prefix);
    if (text.size > skip && strncasecmp(text.data, prefix, skip) == 0) {
        for (checksum_kind kind = CHECKSUM_CRC32; kind <= CHECKSUM_SHA256; kind++) {
            if (text_matches(slice_from(text, skip), checksum_kinds[kind].name)) {
                return kind;
            }
        }
    }
    return CHECKSUM_NONE;
}

checksum checksum_of_crc(checksum_kind kind, uint64_t crc)
{
    checksum sum = {kind, {0}};
    for (size_t i = checksum_kinds[kind].size; i > 0; i--, crc >>= 8) {
        sum.bytes[i - 1] = (uint8_t)crc;
    }
    return sum;
}

static uint64_t crc_of(const checksum *sum)
{
    uint64_t crc = 0;
    for (size_t i = 0; i < checksum_kinds[sum->kind].size; i++) {
        crc = crc << 8 | sum->bytes[i];
    }
    return crc;
}

void checksum_join(checksum *sum, const checksum *next, uint64_t next_size)
{
    const checksum_traits *traits = &checksum_kinds[sum->kind];
    *sum = checksum_of_crc(sum->kind, crc_join(traits->polynomial, 8 * (unsigned)traits->size,
                                               crc_of(sum), crc_of(next), next_size));
}

bool checksum_decode(checksum_kind kind, slice base64, checksum *sum)
{
    sum->kind = kind;
    return base64_decode(base64, sum->bytes, checksum_kinds[kind].size);
}

void hasher_start(hasher *h, checksum_kind kind)
{
    *h = (hasher){.kind = kind, .context = h->context};
    if (kind >= CHECKSUM_SHA1) {
        fork_guard_enter();
        pthread_once(&digests_once, digests_fetch);
        h->context = h->context ? h->context : EVP_MD_CTX_new();
        h->failed =
            !h->context || !digests[kind] || !EVP_DigestInit_ex2(h->context, digests[kind], NULL);
        fork_guard_leave();
    }
}

void hasher_add(hasher *h, slice data)
{
    if (h->kind == CHECKSUM_NONE || data.size == 0) {
        return;
    }
    if (h->kind == CHECKSUM_CRC32) {
        h->crc = crc32_gzip_refl((uint32_t)h->crc, (const uint8_t *)data.data, data.size);
    } else if (h->kind == CHECKSUM_CRC32C) {
        h->crc = (uint32_t)~crc32c_feed(~(uint32_t)h->crc, data.data, data.size);
    } else if (h->kind == CHECKSUM_CRC64NVME) {
        h->crc = crc64_nvme(h->crc, data.data, data.size);
    } else {
        h->failed = h->failed || !EVP_DigestUpdate(h->context, data.data, data.size);
    }
}

bool hasher_finish(hasher *h, checksum *sum)
{
    if (h->kind < CHECKSUM_SHA1) {
        *sum = checksum_of_crc(h->kind, h->crc);
        return true;
    }
    *sum = (checksum){h->kind, {0}};
    return !h->failed && EVP_DigestFinal_ex(h->context, sum->bytes, NULL);
}

void hasher_close(hasher *h)
{
    EVP_MD_CTX_free(h->context);
    *h = (hasher){0};
}

bool checksum_of(checksum_kind kind, slice data, checksum *sum)
{
    hasher h = {0};
    hasher_start(&h, kind);
    hasher_add(&h, data);
    bool done = hasher_finish(&h, sum);
    hasher_close(&h);
    return done;
}
