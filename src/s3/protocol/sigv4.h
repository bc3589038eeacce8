/* AWS Signature Version 4, as S3 uses it: paths are encoded once, and never normalised. */
#pragma once

#include "s3/protocol/checksum.h"
#include "s3/protocol/encoding.h"

#include <openssl/sha.h>

#define SIGV4_ALGORITHM "AWS4-HMAC-SHA256"
#define SIGV4_UNSIGNED "UNSIGNED-PAYLOAD"
#define SIGV4_EMPTY_HASH "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"
#define SIGV4_QUERY_MAX 64
#define SIGNATURE_DIGITS 64

/* The words in a signature. Google Cloud Storage takes AWS's, but not in a request that has an
 * x-goog- header: there, every header and the signature must be in its own words. */
typedef struct sigv4_dialect {
    const char *algorithm;
    const char *key_prefix;
    const char *terminator; /* of a scope */
    const char *service;    /* S3's name in a scope */
    const char *date_header;
    const char *hash_header;
} sigv4_dialect;

extern const sigv4_dialect sigv4_aws;
extern const sigv4_dialect sigv4_google;

/* Signs with the key that a secret has for one scope. For one thread; zero has no key yet. */
typedef struct signer {
    const sigv4_dialect *dialect; /* NULL for AWS's; set it before the key is derived */
    uint8_t key[32];
    SHA256_CTX inner; /* HMAC's two hashes, after the padded key */
    SHA256_CTX outer;
    buffer text; /* the latest canonical request, and then its string to sign */
    buffer scratch;
} signer;

/* A scope is "20261225/us-east-1/s3/aws4_request". Each returns false if OpenSSL fails. */
bool signer_derive(signer *s, slice secret, slice scope);
bool signer_copy_key(signer *s, const signer *from);
void signer_close(signer *s);

typedef struct sigv4_request {
    slice method;
    slice path;           /* encoded */
    const field *query;   /* decoded, in any order; X-Amz-Signature is left out */
    size_t query_count;   /* at most SIGV4_QUERY_MAX */
    const field *headers; /* with names in lower case */
    size_t header_count;
    slice signed_headers; /* "host;x-amz-date" */
    slice payload_hash;
    slice time; /* "20261225T120000Z" */
    slice scope;
} sigv4_request;

bool sigv4_sign(signer *s, const sigv4_request *request, char signature[SIGNATURE_DIGITS]);

/* Replaces a signature in a chunked body's chain by the next, of a chunk or of the trailer.
 * `context` is the request's time and scope, each followed by a newline. */
bool sigv4_sign_chunk(signer *s, slice context, bool trailer, const checksum *sha256,
                      char signature[SIGNATURE_DIGITS]);

/* In constant time. */
bool signature_equal(const char ours[SIGNATURE_DIGITS], slice theirs);
