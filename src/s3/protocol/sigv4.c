#include "s3/protocol/sigv4.h"

#include "base/fork.h"
#include "base/text.h"

#include <ctype.h>
#include <openssl/core_names.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>

const sigv4_dialect sigv4_aws = {SIGV4_ALGORITHM,       "AWS4", "aws4_request", "s3", "x-amz-date",
                                 "x-amz-content-sha256"};
const sigv4_dialect sigv4_google = {"GOOG4-HMAC-SHA256", "GOOG4",       "goog4_request",
                                    "storage",           "x-goog-date", "x-goog-content-sha256"};

static const sigv4_dialect *dialect_of(const signer *s)
{
    return s->dialect ? s->dialect : &sigv4_aws;
}

/* With a NULL key it keeps the one before, whose padded blocks are hashed already. */
static bool mac_of(signer *s, slice key, slice text, uint8_t result[32])
{
    if (!s->mac) {
        fork_guard_enter();
        EVP_MAC *hmac = EVP_MAC_fetch(NULL, "HMAC", NULL);
        s->mac = hmac ? EVP_MAC_CTX_new(hmac) : NULL;
        EVP_MAC_free(hmac);
        const OSSL_PARAM digest[] = {OSSL_PARAM_utf8_string(OSSL_MAC_PARAM_DIGEST, "SHA256", 6),
                                     OSSL_PARAM_END};
        bool ready = s->mac && EVP_MAC_CTX_set_params(s->mac, digest);
        fork_guard_leave();
        if (!ready) {
            return false;
        }
    }
    return EVP_MAC_init(s->mac, (const uint8_t *)key.data, key.size, NULL) &&
           EVP_MAC_update(s->mac, (const uint8_t *)text.data, text.size) &&
           EVP_MAC_final(s->mac, result, NULL, 32);
}

static bool use_key(signer *s)
{
    return mac_of(s, (slice){(const char *)s->key, sizeof s->key}, slice_of(""), (uint8_t[32]){0});
}

bool signer_derive(signer *s, slice secret, slice scope)
{
    buffer_clear(&s->scratch);
    buffer_add_text(&s->scratch, dialect_of(s)->key_prefix);
    buffer_add(&s->scratch, secret);
    bool sound = !s->scratch.failed;
    for (slice key = buffer_slice(&s->scratch); sound && scope.size > 0;) {
        sound = mac_of(s, key, text_cut(&scope, '/'), s->key);
        key = (slice){(const char *)s->key, sizeof s->key};
    }
    return sound && use_key(s);
}

bool signer_copy_key(signer *s, const signer *from)
{
    memcpy(s->key, from->key, sizeof s->key);
    return use_key(s);
}

void signer_close(signer *s)
{
    EVP_MAC_CTX_free(s->mac);
    hasher_close(&s->sha256);
    buffer_free(&s->text);
    buffer_free(&s->scratch);
    *s = (signer){0};
}

static void add_line(buffer *text, slice line)
{
    buffer_add(text, line);
    buffer_add_byte(text, '\n');
}

/* Sorted by encoded name, and then by encoded value: a NUL stands between the two meanwhile. */
static void add_query(signer *s, const sigv4_request *request)
{
    size_t ends[SIGV4_QUERY_MAX];
    size_t count = 0;
    buffer_clear(&s->scratch);
    for (const field *f = request->query; f < request->query + request->query_count; f++) {
        if (!slice_is(f->name, "X-Amz-Signature")) {
            uri_encode(&s->scratch, f->name, false);
            buffer_add_byte(&s->scratch, '\0');
            uri_encode(&s->scratch, f->value, false);
            ends[count++] = s->scratch.size;
        }
    }
    s->text.failed |= s->scratch.failed;
    slice sorted[SIGV4_QUERY_MAX];
    for (size_t i = 0; i < count && !s->scratch.failed; i++) {
        slice next = slice_from((slice){s->scratch.data, ends[i]}, i ? ends[i - 1] : 0);
        size_t at = i;
        for (; at > 0 && slice_compare(sorted[at - 1], next) > 0; at--) {
            sorted[at] = sorted[at - 1];
        }
        sorted[at] = next;
    }
    for (size_t i = 0; i < count && !s->scratch.failed; i++) {
        buffer_append(&s->text, "&", i > 0);
        buffer_add(&s->text, text_cut(&sorted[i], '\0'));
        buffer_add_byte(&s->text, '=');
        buffer_add(&s->text, sorted[i]);
    }
    buffer_add_byte(&s->text, '\n');
}

/* Runs of blanks count as one space. */
static void add_header_value(buffer *text, slice value)
{
    value = text_trim(value);
    if (!buffer_reserve(text, value.size)) {
        return;
    }
    for (size_t i = 0; i < value.size; i++) {
        if (!isblank((uint8_t)value.data[i])) {
            text->data[text->size++] = value.data[i];
        } else if (!isblank((uint8_t)value.data[i - 1])) {
            text->data[text->size++] = ' ';
        }
    }
}

static void add_headers(buffer *text, const sigv4_request *request)
{
    for (slice names = request->signed_headers; names.size > 0;) {
        slice name = text_cut(&names, ';');
        buffer_add(text, name);
        buffer_add_byte(text, ':');
        size_t values = 0;
        for (const field *f = request->headers; f < request->headers + request->header_count; f++) {
            if (slice_equal(f->name, name)) {
                buffer_append(text, ",", values++ > 0);
                add_header_value(text, f->value);
            }
        }
        buffer_add_byte(text, '\n');
    }
    buffer_add_byte(text, '\n');
}

/* Ends the string to sign with a hash, and signs it. */
static bool finish(signer *s, const checksum *sha256, char signature[SIGNATURE_DIGITS])
{
    char digits[SIGNATURE_DIGITS];
    uint8_t mac[32];
    hex_encode(sha256->bytes, sizeof mac, digits);
    buffer_append(&s->text, digits, sizeof digits);
    if (s->text.failed || !mac_of(s, (slice){0}, buffer_slice(&s->text), mac)) {
        return false;
    }
    hex_encode(mac, sizeof mac, signature);
    return true;
}

bool sigv4_sign(signer *s, const sigv4_request *request, char signature[SIGNATURE_DIGITS])
{
    buffer_clear(&s->text);
    add_line(&s->text, request->method);
    add_line(&s->text, request->path);
    add_query(s, request);
    add_headers(&s->text, request);
    add_line(&s->text, request->signed_headers);
    buffer_add(&s->text, request->payload_hash);

    checksum sha256;
    hasher_start(&s->sha256, CHECKSUM_SHA256);
    hasher_add(&s->sha256, buffer_slice(&s->text));
    if (!hasher_finish(&s->sha256, &sha256) || s->text.failed) {
        return false;
    }
    buffer_clear(&s->text);
    add_line(&s->text, slice_of(dialect_of(s)->algorithm));
    add_line(&s->text, request->time);
    add_line(&s->text, request->scope);
    return finish(s, &sha256, signature);
}

bool sigv4_sign_chunk(signer *s, slice context, bool trailer, const checksum *sha256,
                      char signature[SIGNATURE_DIGITS])
{
    buffer_clear(&s->text);
    buffer_add_text(&s->text,
                    trailer ? SIGV4_ALGORITHM "-TRAILER\n" : SIGV4_ALGORITHM "-PAYLOAD\n");
    buffer_add(&s->text, context);
    add_line(&s->text, (slice){signature, SIGNATURE_DIGITS});
    buffer_add_text(&s->text, trailer ? "" : SIGV4_EMPTY_HASH "\n");
    return finish(s, sha256, signature);
}

bool signature_equal(const char ours[SIGNATURE_DIGITS], slice theirs)
{
    return theirs.size == SIGNATURE_DIGITS && CRYPTO_memcmp(ours, theirs.data, theirs.size) == 0;
}
