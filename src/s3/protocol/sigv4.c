/* OpenSSL's newer interface allocates five times for each signature, which takes longer than the
 * hashing does. With the older one, a hash's state is a struct that can be copied. */
#define OPENSSL_SUPPRESS_DEPRECATED

#include "s3/protocol/sigv4.h"

#include "base/text.h"

#include <ctype.h>
#include <openssl/crypto.h>

const sigv4_dialect sigv4_aws = {SIGV4_ALGORITHM,       "AWS4", "aws4_request", "s3", "x-amz-date",
                                 "x-amz-content-sha256"};
const sigv4_dialect sigv4_google = {"GOOG4-HMAC-SHA256", "GOOG4",       "goog4_request",
                                    "storage",           "x-goog-date", "x-goog-content-sha256"};

static const sigv4_dialect *dialect_of(const signer *s)
{
    return s->dialect ? s->dialect : &sigv4_aws;
}

static bool hash_after(SHA256_CTX state, slice text, uint8_t result[SHA256_DIGEST_LENGTH])
{
    return SHA256_Update(&state, text.data, text.size) && SHA256_Final(result, &state);
}

static bool hash_of(slice text, uint8_t result[SHA256_DIGEST_LENGTH])
{
    SHA256_CTX state;
    return SHA256_Init(&state) && hash_after(state, text, result);
}

static bool start_padded(SHA256_CTX *state, const uint8_t key[SHA256_CBLOCK], uint8_t pad)
{
    uint8_t block[SHA256_CBLOCK];
    for (size_t i = 0; i < sizeof block; i++) {
        block[i] = key[i] ^ pad;
    }
    return SHA256_Init(state) && SHA256_Update(state, block, sizeof block);
}

static bool use_key(signer *s, slice key)
{
    uint8_t block[SHA256_CBLOCK] = {0};
    if (key.size > sizeof block && !hash_of(key, block)) {
        return false;
    }
    if (key.data && key.size <= sizeof block) {
        memcpy(block, key.data, key.size);
    }
    return start_padded(&s->inner, block, 0x36) && start_padded(&s->outer, block, 0x5c);
}

static bool mac_of(const signer *s, slice text, uint8_t result[SHA256_DIGEST_LENGTH])
{
    return hash_after(s->inner, text, result) &&
           hash_after(s->outer, (slice){(const char *)result, SHA256_DIGEST_LENGTH}, result);
}

static slice key_of(const signer *s)
{
    return (slice){(const char *)s->key, sizeof s->key};
}

bool signer_derive(signer *s, slice secret, slice scope)
{
    buffer_clear(&s->scratch);
    buffer_add_text(&s->scratch, dialect_of(s)->key_prefix);
    buffer_add(&s->scratch, secret);
    bool sound = !s->scratch.failed && use_key(s, buffer_slice(&s->scratch));
    while (sound && scope.size > 0) {
        sound = mac_of(s, text_cut(&scope, '/'), s->key) && use_key(s, key_of(s));
    }
    return sound;
}

bool signer_copy_key(signer *s, const signer *from)
{
    memcpy(s->key, from->key, sizeof s->key);
    return use_key(s, key_of(s));
}

void signer_close(signer *s)
{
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
    if (s->text.failed || !mac_of(s, buffer_slice(&s->text), mac)) {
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
    if (s->text.failed || !hash_of(buffer_slice(&s->text), sha256.bytes)) {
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
