#include "s3/protocol/encoding.h"

#include "base/fork.h"
#include "base/text.h"

#include <ctype.h>
#include <openssl/evp.h>
#include <time.h>

#define BASE64_MAX_BYTES 64
#define TIME_TEXT_BYTES 48

/* A '1' for each of "-._~", the digits and the letters. */
static const char unreserved[256] = "00000000000000000000000000000000"
                                    "00000000000001101111111111000000"
                                    "01111111111111111111111111100001"
                                    "01111111111111111111111111100010";

static bool is_unreserved(char c)
{
    return unreserved[(uint8_t)c] & 1;
}

bool is_header_value(slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        if ((uint8_t)text.data[i] < ' ' && text.data[i] != '\t') {
            return false;
        }
    }
    return true;
}

void uri_encode(buffer *out, slice text, bool keep_slashes)
{
    if (!buffer_reserve(out, 3 * text.size)) {
        return;
    }
    char *at = out->data + out->size;
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        if (is_unreserved(c) || (c == '/' && keep_slashes)) {
            *at++ = c;
        } else {
            *at++ = '%';
            *at++ = "0123456789ABCDEF"[(uint8_t)c >> 4];
            *at++ = "0123456789ABCDEF"[c & 15];
        }
    }
    out->size = (size_t)(at - out->data);
}

void base64_encode(buffer *out, slice bytes)
{
    if (buffer_reserve(out, divide_up(bytes.size, 3) * 4 + 1)) {
        out->size += (size_t)EVP_EncodeBlock((uint8_t *)out->data + out->size,
                                             (const uint8_t *)bytes.data, (int)bytes.size);
    }
}

bool base64_decode(slice text, void *bytes, size_t size)
{
    uint8_t decoded[BASE64_MAX_BYTES + 3];
    uint8_t again[2 * BASE64_MAX_BYTES];
    if (size > BASE64_MAX_BYTES || text.size != divide_up(size, 3) * 4 ||
        EVP_DecodeBlock(decoded, (const uint8_t *)text.data, (int)text.size) < (int)size) {
        return false;
    }
    memcpy(bytes, decoded, size);
    /* OpenSSL does not say how much was padding. */
    EVP_EncodeBlock(again, decoded, (int)size);
    return memcmp(again, text.data, text.size) == 0;
}

void time_encode(buffer *out, const char *format, int64_t seconds)
{
    struct tm parts;
    char text[TIME_TEXT_BYTES];
    /* glibc takes its lock on the time zone even for UTC. */
    fork_guard_enter();
    if (gmtime_r(&(time_t){seconds}, &parts)) {
        buffer_append(out, text, strftime(text, sizeof text, format, &parts));
    }
    fork_guard_leave();
}

bool time_decode_http(slice text, int64_t *seconds)
{
    return time_decode(text, TIME_HTTP, seconds) ||
           time_decode(text, "%a, %d %b %Y %H:%M:%S -0000", seconds) ||
           time_decode(text, "%A, %d-%b-%y %H:%M:%S GMT", seconds) ||
           time_decode(text, "%a %b %d %H:%M:%S %Y", seconds);
}

bool range_decode(slice text, byte_range *range)
{
    if (!text_matches(text_cut(&text, '='), "bytes") || text.size == 0 ||
        !memchr(text.data, '-', text.size)) {
        return false;
    }
    slice first = text_trim(text_cut(&text, '-'));
    slice last = text_trim(text);
    *range = (byte_range){first.size > 0, last.size > 0, 0, 0};
    if ((range->has_first && !text_number(first, &range->first)) ||
        (range->has_last && !text_number(last, &range->last))) {
        return false;
    }
    return range->has_last ? range->first <= range->last : range->has_first;
}

bool range_resolve(byte_range range, uint64_t total, uint64_t *first, uint64_t *size)
{
    *first = range.has_first ? range.first : total - MIN(range.last, total);
    if (*first >= total) {
        return false;
    }
    uint64_t last = range.has_first && range.has_last ? MIN(range.last, total - 1) : total - 1;
    *size = last - *first + 1;
    return true;
}
