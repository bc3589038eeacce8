#include "s3/credentials/credentials.h"

#include "base/date.h"
#include "base/fork.h"
#include "base/scan.h"
#include "s3/protocol/http.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define REDACTED_MIN_BYTES 6

void credentials_copy(credentials *to, const credentials *from)
{
    buffer_set(&to->access_key, buffer_slice(&from->access_key));
    buffer_set(&to->secret_key, buffer_slice(&from->secret_key));
    buffer_set(&to->token, buffer_slice(&from->token));
    to->expires_s = from->expires_s;
    memcpy(to->origin, from->origin, sizeof to->origin);
}

void credentials_free(credentials *c)
{
    buffer_free(&c->access_key);
    buffer_free(&c->secret_key);
    buffer_free(&c->token);
    *c = (credentials){0};
}

tw_status credentials_check(const credentials *c, tw_error *error)
{
    if (c->access_key.failed || c->secret_key.failed || c->token.failed) {
        return fail_memory(error);
    }
    if (c->access_key.size == 0 || c->secret_key.size == 0) {
        return fail(error, TW_DENIED, "the %s is missing",
                    c->access_key.size ? "secret access key" : "access key's ID");
    }
    if (!http_is_printable(buffer_slice(&c->access_key)) ||
        !http_is_printable(buffer_slice(&c->token))) {
        return fail(error, TW_DENIED, "the access key or the token holds a control character");
    }
    return TW_OK;
}

tw_status credentials_set_expiry(credentials *c, slice time, tw_error *error)
{
    int64_t local_s = 0;
    int64_t zone_s = 0;
    bool dated = time_take(&time, "%Y-%m-%dT%H:%M:%S", &local_s) ||
                 time_take(&time, "%Y-%m-%d %H:%M:%S", &local_s);
    while (text_skip(&time, ".") || take_while(&time, isdigit).size > 0) {
    }
    if (!dated || (time.size > 0 && !slice_is(time, "UTC") && !time_take(&time, "%z", &zone_s))) {
        return fail(error, TW_DENIED, "the Expiration is not a time like 2026-12-25T18:00:00Z");
    }
    c->expires_s = local_s + zone_s;
    return TW_OK;
}

static slice member(const json_t *object, const char *name)
{
    const json_t *value = json_object_get(object, name);
    return (slice){json_string_value(value), json_string_length(value)};
}

tw_status credentials_from_json(credentials *c, slice text, tw_error *error)
{
    json_t *object = json_loadb(text.data, text.size, 0, NULL);
    if (!object) {
        return fail(error, TW_DENIED, "what it gave is not JSON");
    }
    buffer_set(&c->access_key, member(object, "AccessKeyId"));
    buffer_set(&c->secret_key, member(object, "SecretAccessKey"));
    slice token = member(object, "SessionToken");
    buffer_set(&c->token, token.size ? token : member(object, "Token"));
    slice expiry = member(object, "Expiration");
    tw_status status = expiry.size ? credentials_set_expiry(c, expiry, error) : TW_OK;
    json_decref(object);
    return status;
}

void credentials_redact(const credentials *c, buffer *text)
{
    const buffer *secrets[] = {&c->secret_key, &c->token};
    for (size_t i = 0; i < COUNT_OF(secrets) && text->size > 0; i++) {
        slice secret = buffer_slice(secrets[i]);
        for (char *at = text->data;
             secret.size >= REDACTED_MIN_BYTES &&
             (at = memmem(at, (size_t)(text->data + text->size - at), secret.data, secret.size));) {
            size_t after = (size_t)(text->data + text->size - at) - secret.size;
            memmove(at + 3, at + secret.size, after);
            text->size -= secret.size - 3;
            at = mempcpy(at, "...", 3);
        }
    }
}

typedef struct header_list {
    field fields[SIGNED_HEADERS_MAX + MORE_HEADERS_MAX];
    size_t count;
} header_list;

static bool authorize(const credentials *c, request_signer *s, const client_request *request,
                      const header_list *headers, slice now, slice hash, buffer *lines)
{
    char scope[sizeof s->scope];
    snprintf(scope, sizeof scope, "%.8s/%s/%s/%s", now.data, request->region, request->service,
             request->dialect->terminator);
    if (strcmp(scope, s->scope) != 0) {
        s->signer.dialect = request->dialect;
        if (!signer_derive(&s->signer, buffer_slice(&c->secret_key), slice_of(scope))) {
            return false;
        }
        memcpy(s->scope, scope, sizeof scope);
    }
    buffer names = {0};
    for (const field *f = headers->fields; f < headers->fields + headers->count; f++) {
        buffer_append(&names, ";", names.size > 0);
        buffer_add(&names, f->name);
    }
    sigv4_request canonical = {slice_of(request->method),
                               request->path,
                               request->query,
                               request->query_count,
                               headers->fields,
                               headers->count,
                               buffer_slice(&names),
                               hash,
                               now,
                               slice_of(scope)};
    char signature[SIGNATURE_DIGITS];
    bool sound = !names.failed && sigv4_sign(&s->signer, &canonical, signature);
    if (sound) {
        buffer_printf(lines,
                      "Authorization: %s Credential=%.*s/%s, SignedHeaders=%.*s, Signature=%.*s%c",
                      request->dialect->algorithm, SLICE_ARG(buffer_slice(&c->access_key)), scope,
                      SLICE_ARG(canonical.signed_headers), SIGNATURE_DIGITS, signature, 0);
    }
    buffer_free(&names);
    return sound;
}

static int compare_names(const void *a, const void *b)
{
    return slice_compare(((const field *)a)->name, ((const field *)b)->name);
}

void credentials_sign(const credentials *c, request_signer *s, const client_request *request,
                      buffer *lines)
{
    header_list headers;
    memcpy(headers.fields, request->headers, sizeof request->headers);
    headers.count = request->header_count;
    for (slice rest = request->more_headers; rest.size > 0;) {
        field *f = &headers.fields[headers.count++];
        f->value = text_cut(&rest, '\0');
        f->name = text_cut(&f->value, ':');
    }
    char hash[] = SIGV4_EMPTY_HASH;
    char now[20];
    if (credentials_exist(c)) {
        checksum sha256;
        if (request->body_unsigned) {
            memcpy(hash, SIGV4_UNSIGNED, sizeof SIGV4_UNSIGNED);
        } else if (request->body.size > 0) {
            lines->failed |= !checksum_of(CHECKSUM_SHA256, request->body, &sha256);
            hex_encode(sha256.bytes, sizeof sha256.bytes, hash);
        }
        struct tm parts;
        fork_guard_enter();
        strftime(now, sizeof now, TIME_SIGNED, gmtime_r(&(time_t){time(NULL)}, &parts));
        fork_guard_leave();
        const field added[] = {
            {slice_of(request->dialect->hash_header), slice_of(hash)},
            {slice_of(request->dialect->date_header), slice_of(now)},
            {SLICE("x-amz-request-payer"), slice_of(request->requester_pays ? "requester" : "")},
            {SLICE("x-amz-security-token"), buffer_slice(&c->token)},
        };
        for (size_t i = 0; i < COUNT_OF(added); i++) {
            if (added[i].value.size > 0) {
                headers.fields[headers.count++] = added[i];
            }
        }
        qsort(headers.fields, headers.count, sizeof(field), compare_names);
        lines->failed |= !authorize(c, s, request, &headers, slice_of(now), slice_of(hash), lines);
    }
    for (const field *f = headers.fields; f < headers.fields + headers.count; f++) {
        buffer_add(lines, f->name);
        /* That is how libcurl is told to send an empty value. */
        buffer_add_text(lines, f->value.size > 0 ? ": " : ";");
        buffer_add(lines, f->value);
        buffer_add_byte(lines, '\0');
    }
}
