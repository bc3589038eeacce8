#include "store/format/etag.h"

#include "base/text.h"
#include "s3/protocol/checksum.h"

#include <stdio.h>

tw_status etag_of_bytes(const void *data, size_t size, etag *tag, tw_error *error)
{
    checksum md5;
    if (!checksum_of(CHECKSUM_MD5, (slice){data, size}, &md5)) {
        return fail(error, TW_UNSUPPORTED, "OpenSSL offers no MD5, which ETags need");
    }
    tag->parts = 0;
    memcpy(tag->digest, md5.bytes, DIGEST_BYTES);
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
