/* Signatures, as a server checks them: AWS's versions 4 and 2. */
#pragma once

#include "server/http/request.h"

/* Each loop has its own, so that checking a signature takes no lock. */
typedef struct authenticator {
    keyring *keys;
    bool keys_checked;                         /* in this turn of the loop */
    char signed_at[sizeof "20260101T000000Z"]; /* the latest request's time, as text and number */
    int64_t signed_at_s;
} authenticator;

/* On the loop: checks the signature, in the headers or the query, and sets `r->key`. A request
 * without one passes, as nobody's. Signed chunks are set up to be checked as they come. */
s3_code authenticate(authenticator *a, request *r);

/* The same for the signature of a form's policy, once its fields are there. */
s3_code authenticate_form(authenticator *a, request *r);

/* Whether it has a signature at all, right or wrong. */
bool request_is_signed(const request *r);
