#include "store/etag.h"

#include "base/text.h"

#include <openssl/evp.h>
#include <pthread.h>
#include <stdio.h>

/* Fetched once: a fetch takes a lock, and longer than hashing a small object. */
static EVP_MD *md5;
static pthread_once_t md5_once = PTHREAD_ONCE_INIT;

static void md5_fetch(void)
{
    md5 = EVP_MD_fetch(NULL, "MD5", "-fips");
}

tw_status etag_of_bytes(const void *data, size_t size, etag *tag, tw_error *error)
{
    pthread_once(&md5_once, md5_fetch);
    tag->parts = 0;
    if (!md5 || !EVP_Digest(data, size, tag->digest, NULL, md5, NULL)) {
        return fail(error, TW_UNSUPPORTED, "OpenSSL offers no MD5, which ETags need");
    }
    return TW_OK;
}

tw_status etag_of_block_sums(slice sums, object_facts *facts, tw_error *error)
{
    TRY(etag_of_bytes(sums.data, sums.size, &facts->etag, error));
    for (size_t i = 0; i < sizeof facts->modified_ns; i++) {
        facts->etag.digest[i] ^= (uint8_t)((uint64_t)facts->modified_ns >> 8 * i);
    }
    facts->etag.parts = 1;
    return TW_OK;
}

bool etag_equal(const etag *a, const etag *b)
{
    return a->parts == b->parts && memcmp(a->digest, b->digest, DIGEST_BYTES) == 0;
}

void etag_format(const etag *tag, char text[ETAG_TEXT_BYTES])
{
    char *end = text + 2 * DIGEST_BYTES;
    hex_encode(tag->digest, DIGEST_BYTES, text);
    *end = '\0';
    if (tag->parts > 0) {
        snprintf(end, (size_t)(text + ETAG_TEXT_BYTES - end), "-%u", tag->parts);
    }
}
