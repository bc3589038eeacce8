#include "server/http/sigv2.h"

#include "s3/protocol/xml.h"

#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

/* The parameters that a signature covers. */
static const char subresources[] =
    "accelerate acl analytics cors delete inventory lifecycle location logging metrics "
    "notification object-lock partNumber policy replication requestPayment response-cache-control "
    "response-content-disposition response-content-encoding response-content-language "
    "response-content-type response-expires restore select select-type storageClass tagging "
    "torrent uploadId uploads versionId versioning versions website";

bool sigv2_matches(slice secret, slice text, slice signature)
{
    uint8_t ours[SHA_DIGEST_LENGTH];
    uint8_t theirs[SHA_DIGEST_LENGTH];
    return base64_decode(signature, theirs, sizeof theirs) &&
           HMAC(EVP_sha1(), secret.data, (int)secret.size, (const uint8_t *)text.data, text.size,
                ours, NULL) &&
           CRYPTO_memcmp(ours, theirs, sizeof ours) == 0;
}

/* The least name after `previous`. Its data is NULL after the last. */
static slice next_name(const field *fields, size_t count, slice previous)
{
    slice least = {0};
    for (const field *f = fields; f < fields + count; f++) {
        if (slice_compare(f->name, previous) > 0 &&
            (!least.data || slice_compare(f->name, least) < 0)) {
            least = f->name;
        }
    }
    return least;
}

/* A client may send as a header what is in the address too. That counts once. */
static void add_amz_headers(buffer *text, const request *r)
{
    for (slice name = SLICE("x-amz-"); (name = next_name(r->headers, r->header_count, name)).data &&
                                       slice_starts_with(name, slice_of("x-amz-"));) {
        slice sent = field_find(r->headers, r->sent_header_count, name);
        char separator = ':';
        buffer_add(text, name);
        for (size_t i = 0; i < r->header_count; i++) {
            const field *f = &r->headers[i];
            if (slice_equal(f->name, name) &&
                (i < r->sent_header_count || !sent.data || !slice_equal(f->value, sent))) {
                buffer_add_byte(text, separator);
                buffer_add(text, f->value);
                separator = ',';
            }
        }
        buffer_add_byte(text, '\n');
    }
}

/* Whatever selects the operation must be signed, or an address could be turned to another use. */
static void add_subresources(buffer *text, const request *r)
{
    const char *selector = r->operation ? r->operation->selector : NULL;
    char separator = '?';
    for (slice name = SLICE(""); (name = next_name(r->query, r->query_count, name)).data;) {
        if (xml_code_is_among(name, subresources) ||
            (selector && slice_is(name, selector) && !slice_is(name, "list-type"))) {
            slice value = field_find(r->query, r->query_count, name);
            buffer_add_byte(text, separator);
            buffer_add(text, name);
            buffer_append(text, "=", value.size > 0);
            buffer_add(text, value);
            separator = '&';
        }
    }
}

static bool matches_with(slice secret, const request *r, slice time, slice signature,
                         bool extra_slash)
{
    buffer text = {0};
    const slice lines[] = {r->method, request_header(r, "content-md5"),
                           request_header(r, "content-type"), time};
    for (size_t i = 0; i < COUNT_OF(lines); i++) {
        buffer_add(&text, lines[i]);
        buffer_add_byte(&text, '\n');
    }
    add_amz_headers(&text, r);
    if (r->bucket_in_host) {
        buffer_printf(&text, "/%.*s", SLICE_ARG(r->name.bucket));
    }
    buffer_add(&text, r->path);
    buffer_append(&text, "/", extra_slash);
    add_subresources(&text, r);
    bool matches = !text.failed && sigv2_matches(secret, buffer_slice(&text), signature);
    buffer_free(&text);
    return matches;
}

bool sigv2_matches_request(slice secret, const request *r, slice time, slice signature)
{
    /* boto3 signs a bucket's path with a '/' at its end, and sends it without. */
    return matches_with(secret, r, time, signature, false) ||
           (r->name.key.size == 0 && matches_with(secret, r, time, signature, true));
}
