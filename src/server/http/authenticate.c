#include "server/http/authenticate.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/form.h"
#include "server/http/reply.h"
#include "server/http/sigv2.h"

#include <openssl/hmac.h>
#include <stdlib.h>

#define SKEW_MAX_S (15 * 60)
#define EXPIRES_MAX_S (7 * 24 * 3600)
#define SCOPE_END "/s3/aws4_request"
#define DATE_DIGITS 8
#define SIGNED_CHUNKS "STREAMING-AWS4-HMAC-SHA256-PAYLOAD"

/* What a request says of itself. */
typedef struct claim {
    bool presigned;
    slice credential; /* the key's id, a '/', and the scope */
    slice id;
    slice signature;
    slice expires;
    sigv4_request signed_part;
    buffer time; /* only if it came in another form */
} claim;

static s3_code refuse_mechanism(request *r)
{
    return refuse(r, S3_InvalidRequest,
                  "The authorization mechanism you have provided is not supported. Please use "
                  "AWS4-HMAC-SHA256.");
}

static s3_code malformed(request *r, const claim *c, const char *cause)
{
    return c->presigned ? refuse(r, S3_AuthorizationQueryParametersError, "%s", cause)
                        : refuse(r, S3_AuthorizationHeaderMalformed,
                                 "The authorization header is malformed; %s", cause);
}

static s3_code read_header(request *r, slice text, claim *c)
{
    sigv4_request *part = &c->signed_part;
    if (!text_skip(&text, SIGV4_ALGORITHM " ")) {
        return refuse_mechanism(r);
    }
    while (text.size > 0) {
        slice item = text_trim(text_cut(&text, ','));
        if (text_skip(&item, "Credential=")) {
            c->credential = item;
        } else if (text_skip(&item, "SignedHeaders=")) {
            part->signed_headers = item;
        } else if (text_skip(&item, "Signature=")) {
            c->signature = item;
        }
    }
    part->time = request_header(r, "x-amz-date");
    int64_t seconds = 0;
    if (part->time.size != strlen("20260101T000000Z") &&
        time_decode_http(part->time.data ? part->time : request_header(r, "date"), &seconds)) {
        time_encode(&c->time, TIME_SIGNED, seconds);
        part->time = buffer_slice(&c->time);
    }
    part->payload_hash = request_header(r, "x-amz-content-sha256");
    if (!part->payload_hash.data) {
        part->payload_hash = slice_of(SIGV4_EMPTY_HASH);
        if (r->payload.wire_size > 0) {
            return refuse(r, S3_InvalidRequest,
                          "Missing required header for this request: x-amz-content-sha256");
        }
    }
    return S3_OK;
}

static s3_code read_query(request *r, claim *c)
{
    sigv4_request *part = &c->signed_part;
    c->presigned = true;
    if (!slice_is(request_parameter(r, "X-Amz-Algorithm"), SIGV4_ALGORITHM)) {
        return malformed(r, c, "X-Amz-Algorithm only supports \"" SIGV4_ALGORITHM "\"");
    }
    c->credential = request_parameter(r, "X-Amz-Credential");
    c->signature = request_parameter(r, "X-Amz-Signature");
    c->expires = request_parameter(r, "X-Amz-Expires");
    part->signed_headers = request_parameter(r, "X-Amz-SignedHeaders");
    part->time = request_parameter(r, "X-Amz-Date");
    part->payload_hash = request_header(r, "x-amz-content-sha256");
    if (!part->payload_hash.data) {
        part->payload_hash = slice_of(SIGV4_UNSIGNED);
    }
    return S3_OK;
}

/* Any region will do: the server is in all of them. */
static s3_code split_credential(request *r, claim *c)
{
    sigv4_request *part = &c->signed_part;
    if (c->credential.size == 0 || c->signature.size == 0 || part->signed_headers.size == 0) {
        return malformed(r, c, "it needs a Credential, SignedHeaders and a Signature.");
    }
    /* From the end, since an id may hold a '/' too. */
    size_t at = c->credential.size;
    for (int slashes = 0; at > 0 && slashes < 4;) {
        slashes += c->credential.data[--at] == '/';
    }
    c->id = (slice){c->credential.data, at};
    part->scope = slice_from(c->credential, at + 1);
    size_t size = part->scope.size;
    if (at == 0 || size >= SCOPE_MAX_BYTES || size <= DATE_DIGITS + strlen(SCOPE_END) ||
        !slice_is(slice_from(part->scope, size - strlen(SCOPE_END)), SCOPE_END)) {
        return malformed(r, c,
                         "the Credential is mal-formed; expecting "
                         "\"<YOUR-AKID>/YYYYMMDD/REGION/s3/aws4_request\".");
    }
    return S3_OK;
}

/* Requests that follow each other were mostly signed in the same second. */
static bool decode_time(authenticator *a, slice text, int64_t *seconds)
{
    if (text.size != sizeof a->signed_at - 1) {
        return false;
    }
    if (!slice_is(text, a->signed_at)) {
        if (!time_decode(text, TIME_SIGNED, &a->signed_at_s)) {
            return false;
        }
        memcpy(a->signed_at, text.data, text.size);
    }
    *seconds = a->signed_at_s;
    return true;
}

static s3_code check_time(authenticator *a, request *r, const claim *c)
{
    const sigv4_request *part = &c->signed_part;
    int64_t now = clock_ns(CLOCK_REALTIME) / NS_PER_S;
    int64_t then = 0;
    if (!decode_time(a, part->time, &then)) {
        return refuse(r, S3_AccessDenied,
                      "AWS authentication requires a valid Date or x-amz-date header");
    }
    if (!slice_starts_with(part->time, (slice){part->scope.data, DATE_DIGITS}) ||
        part->scope.data[DATE_DIGITS] != '/') {
        return malformed(r, c, "the Credential's date is not the same as X-Amz-Date.");
    }
    if (!c->presigned) {
        if (llabs(now - then) <= SKEW_MAX_S) {
            return S3_OK;
        }
        xml_time(&r->reply.details, "ServerTime", now * NS_PER_S);
        return S3_RequestTimeTooSkewed;
    }
    uint64_t expires = 0;
    bool negative = slice_starts_with(c->expires, slice_of("-"));
    if (!negative && (!text_number(c->expires, &expires) || expires > EXPIRES_MAX_S)) {
        return malformed(r, c, "X-Amz-Expires must be from 0 to 604800 seconds, which is a week");
    }
    if (then > now + SKEW_MAX_S) {
        return refuse(r, S3_AccessDenied, "Request is not valid yet");
    }
    return expires > 0 && now < then + (int64_t)expires
               ? S3_OK
               : refuse(r, S3_AccessDenied, "Request has expired");
}

static bool is_signed(slice names, slice name)
{
    while (names.size > 0) {
        if (slice_equal(text_cut(&names, ';'), name)) {
            return true;
        }
    }
    return false;
}

/* Otherwise whoever holds a presigned upload could turn it into a copy, or change its access. */
static s3_code check_signed_headers(request *r, slice names)
{
    slice previous = {"", 0};
    for (slice rest = names; rest.size > 0;) {
        slice name = text_cut(&rest, ';');
        if (slice_compare(previous, name) >= 0) {
            return refuse(r, S3_SignatureDoesNotMatch, "SignedHeaders must be in ascending order.");
        }
        previous = name;
    }
    slice unsigned_name = is_signed(names, slice_of("host")) ? (slice){0} : slice_of("host");
    for (const field *f = r->headers; f < r->headers + r->sent_header_count; f++) {
        if (slice_starts_with(f->name, slice_of("x-amz-")) &&
            !slice_is(f->name, "x-amz-content-sha256") && !is_signed(names, f->name)) {
            unsigned_name = f->name;
        }
    }
    if (unsigned_name.data) {
        return refuse(r, S3_AccessDenied,
                      "There were headers present in the request which were not signed: %.*s",
                      SLICE_ARG(unsigned_name));
    }
    return S3_OK;
}

/* Looks at the file once a turn, so a key that is added or removed counts at once. */
static keyring *current_keys(authenticator *a, const service *s)
{
    if ((!a->keys_checked || s->store->backend->replicated) &&
        !keyring_is_current(a->keys, s->store)) {
        tw_error error;
        keyring *fresh = NULL;
        if (keyring_open(s->store, s->options.access_key, s->options.secret_key, &fresh, &error)) {
            error_prefix(&error, "the stored keys are refused until this is mended");
            s->options.report(error.message);
        }
        if (fresh) {
            keyring_release(a->keys);
            a->keys = fresh;
        }
    }
    a->keys_checked = true;
    return a->keys;
}

static s3_code find_key(authenticator *a, request *r, slice id, access_key **key)
{
    r->keys = current_keys(a, r->service);
    r->keys->holders++;
    *key = keyring_find(r->keys, id);
    return *key ? S3_OK : S3_InvalidAccessKeyId;
}

/* Once the signature has matched. */
static s3_code accept_key(request *r, const access_key *key)
{
    if (key->expires && clock_ns(CLOCK_REALTIME) / NS_PER_S >= key->expires_s) {
        return refuse(r, S3_AccessDenied, "The access key expired at %s", key->expires);
    }
    r->key = key;
    return S3_OK;
}

static bool use_scope(access_key *key, slice scope)
{
    if (!slice_is(scope, key->scope)) {
        memset(key->scope, 0, sizeof key->scope);
        if (!signer_derive(&key->signer, key->secret, scope)) {
            return false;
        }
        memcpy(key->scope, scope.data, scope.size);
    }
    return true;
}

static s3_code compare(access_key *key, const claim *c, char ours[SIGNATURE_DIGITS])
{
    if (!sigv4_sign(&key->signer, &c->signed_part, ours)) {
        return S3_InternalError;
    }
    return signature_equal(ours, c->signature) ? S3_OK : S3_SignatureDoesNotMatch;
}

static s3_code check_signature(request *r, access_key *key, claim *c, char ours[SIGNATURE_DIGITS])
{
    sigv4_request *part = &c->signed_part;
    if (!use_scope(key, part->scope)) {
        return S3_InternalError;
    }
    s3_code code = compare(key, c, ours);
    if (code != S3_SignatureDoesNotMatch) {
        return code;
    }
    /* Most clients send the path as they sign it. The rest sign its one proper spelling. */
    char decoded[HEADERS_MAX_BYTES];
    buffer proper = {0};
    uri_encode(&proper, uri_decode(r->path, false, decoded), true);
    part->path = buffer_slice(&proper);
    code = compare(key, c, ours);
    buffer_free(&proper);
    return code;
}

static s3_code verify(authenticator *a, request *r, claim *c)
{
    sigv4_request *part = &c->signed_part;
    access_key *key = NULL;
    CHECK(split_credential(r, c));
    CHECK(find_key(a, r, c->id, &key));
    char ours[SIGNATURE_DIGITS];
    CHECK(check_time(a, r, c));
    CHECK(check_signed_headers(r, part->signed_headers));
    CHECK(check_signature(r, key, c, ours));
    CHECK(accept_key(r, key));
    if (slice_is(part->payload_hash, SIGNED_CHUNKS) ||
        slice_is(part->payload_hash, SIGNED_CHUNKS "-TRAILER")) {
        chunked *body = r->payload.chunked = calloc(1, sizeof *body);
        if (!body ||
            !chunked_expect_signatures(body, &key->signer, part->time, part->scope, ours)) {
            return S3_SlowDown;
        }
    }
    return S3_OK;
}

static s3_code verify_version_2(authenticator *a, request *r, slice id, slice time, slice signature)
{
    access_key *key = NULL;
    CHECK(find_key(a, r, id, &key));
    return sigv2_matches_request(key->secret, r, time, signature) ? accept_key(r, key)
                                                                  : S3_SignatureDoesNotMatch;
}

static s3_code verify_address_2(authenticator *a, request *r, slice id)
{
    uint64_t expires_s = 0;
    slice expires = request_parameter(r, "Expires");
    slice signature = request_parameter(r, "Signature");
    if (!signature.data || !text_number(expires, &expires_s)) {
        return refuse(r, S3_AccessDenied,
                      "Query-string authentication requires the Signature, Expires and "
                      "AWSAccessKeyId parameters");
    }
    if ((uint64_t)(clock_ns(CLOCK_REALTIME) / NS_PER_S) >= expires_s) {
        return refuse(r, S3_AccessDenied, "Request has expired");
    }
    return verify_version_2(a, r, id, expires, signature);
}

/* `credential` is ID:SIGNATURE. */
static s3_code verify_header_2(authenticator *a, request *r, slice credential)
{
    slice id = text_cut(&credential, ':');
    slice amz_date = request_header(r, "x-amz-date");
    slice date = amz_date.data ? amz_date : request_header(r, "date");
    int64_t then = 0;
    if (!time_decode_http(date, &then) &&
        !time_decode(date, "%a, %d %b %Y %H:%M:%S +0000", &then)) {
        return refuse(r, S3_AccessDenied,
                      "AWS authentication requires a valid Date or x-amz-date header");
    }
    if (llabs(clock_ns(CLOCK_REALTIME) / NS_PER_S - then) > SKEW_MAX_S) {
        return S3_RequestTimeTooSkewed;
    }
    return verify_version_2(a, r, id, amz_date.data ? slice_of("") : date, credential);
}

static s3_code verify_form(authenticator *a, request *r, slice policy)
{
    access_key *key = NULL;
    claim c = {true, form_field(r->form, "x-amz-credential"),
               .signature = form_field(r->form, "x-amz-signature"),
               .signed_part.signed_headers = SLICE("host")};
    if (!slice_is(form_field(r->form, "x-amz-algorithm"), SIGV4_ALGORITHM)) {
        return refuse(r, S3_InvalidArgument,
                      "X-Amz-Algorithm only supports \"" SIGV4_ALGORITHM "\"");
    }
    CHECK(split_credential(r, &c));
    CHECK(find_key(a, r, c.id, &key));
    uint8_t mac[SIGNATURE_DIGITS / 2];
    char ours[SIGNATURE_DIGITS];
    if (!use_scope(key, c.signed_part.scope) ||
        !HMAC(EVP_sha256(), key->signer.key, sizeof key->signer.key, (const uint8_t *)policy.data,
              policy.size, mac, NULL)) {
        return S3_InternalError;
    }
    hex_encode(mac, sizeof mac, ours);
    return signature_equal(ours, c.signature) ? accept_key(r, key) : S3_SignatureDoesNotMatch;
}

s3_code authenticate_form(authenticator *a, request *r)
{
    slice policy = form_field(r->form, "policy");
    slice id = form_field(r->form, "awsaccesskeyid");
    slice signature = form_field(r->form, id.data ? "signature" : "x-amz-signature");
    if (!policy.data && !id.data && !signature.data) {
        return S3_OK;
    }
    if (!policy.data || !signature.data) {
        return refuse(r, S3_InvalidArgument,
                      "Bucket POST must contain a policy and its signature. If they are "
                      "specified, please check the order of the fields.");
    }
    if (!id.data) {
        return verify_form(a, r, policy);
    }
    access_key *key = NULL;
    CHECK(find_key(a, r, id, &key));
    return sigv2_matches(key->secret, policy, signature) ? accept_key(r, key)
                                                         : S3_SignatureDoesNotMatch;
}

bool request_is_signed(const request *r)
{
    return request_header(r, "authorization").size > 0 ||
           request_parameter(r, "X-Amz-Signature").data ||
           request_parameter(r, "AWSAccessKeyId").data;
}

s3_code authenticate(authenticator *a, request *r)
{
    slice header = request_header(r, "authorization");
    bool presigned = request_parameter(r, "X-Amz-Algorithm").data ||
                     request_parameter(r, "X-Amz-Signature").data;
    if (header.size > 0 && presigned) {
        return refuse(
            r, S3_InvalidArgument,
            "Only one auth mechanism allowed; only the X-Amz-Algorithm query parameter or "
            "the Authorization header should be specified");
    }
    if (header.size == 0 && !presigned) {
        slice id = request_parameter(r, "AWSAccessKeyId");
        return id.data ? verify_address_2(a, r, id) : S3_OK;
    }
    if (text_skip(&header, "AWS ")) {
        return verify_header_2(a, r, header);
    }
    claim c = {.signed_part = {r->method, r->path, r->query, r->query_count, r->headers,
                               .header_count = r->sent_header_count}};
    s3_code code = presigned ? read_query(r, &c) : read_header(r, header, &c);
    code = code == S3_OK ? verify(a, r, &c) : code;
    buffer_free(&c.time);
    return code;
}
