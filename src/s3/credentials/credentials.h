/* Credentials, and signing a client's request with them. */
#pragma once

#include "base/error.h"
#include "s3/protocol/sigv4.h"

/* Starts as zeros, which sign nothing. */
typedef struct credentials {
    buffer access_key;
    buffer secret_key;
    buffer token;
    int64_t expires_s; /* 0 if they do not */
    char origin[512];  /* for messages. Without credentials, the reasons, each after "; " */
} credentials;

static inline bool credentials_exist(const credentials *c)
{
    return c->access_key.size > 0;
}

void credentials_copy(credentials *to, const credentials *from);
void credentials_free(credentials *c);

/* Fails if a part is missing, or could not go into a header. */
tw_status credentials_check(const credentials *c, tw_error *error);

/* Reads what `credential_process` and the metadata services give. It quotes none of it. */
tw_status credentials_from_json(credentials *c, slice text, tw_error *error);
tw_status credentials_set_expiry(credentials *c, slice time, tw_error *error);

/* Blanks the secrets out of what a server said. */
void credentials_redact(const credentials *c, buffer *text);

/* For one thread. Starts as zeros; clear `scope` when the credentials change. */
typedef struct request_signer {
    signer signer;
    char scope[128];
} request_signer;

#define SIGNED_HEADERS_MAX 10
#define MORE_HEADERS_MAX 512

typedef struct client_request {
    const char *method;
    const char *service;
    const char *region;
    slice path; /* encoded */
    const field *query;
    size_t query_count;
    slice body;
    field headers[SIGNED_HEADERS_MAX]; /* in lower case; signing adds four */
    size_t header_count;
    bool requester_pays;
    bool body_unsigned; /* a checksum among the headers vouches for it */
    const sigv4_dialect *dialect;
    slice more_headers; /* each "name:value" with a NUL */
} client_request;

/* Appends all the request's headers, as http_headers takes them. */
void credentials_sign(const credentials *c, request_signer *s, const client_request *request,
                      buffer *lines);
