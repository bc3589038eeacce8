/* The rules are ENTRY_CORS entries of the bucket's settings, one for each element of the document,
 * in its order. An entry named CORSRule ends a rule. The first rule that allows a request's origin,
 * method and headers is the one that applies. */
#include "server/ops/cors.h"

#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/rows.h"

#include <strings.h>

#define CORS_MAX_BYTES (64 * KIB)
#define RULES_MAX 100
#define RULE "CORSRule"

/* ---- The document ---- */

typedef struct rules_parser {
    request *request;
    s3_code code;
    unsigned rules;
    bool has_origin; /* the current rule */
    bool has_method;
} rules_parser;

static s3_code check_element(rules_parser *p, slice name, slice text)
{
    request *r = p->request;
    if (slice_is(name, "AllowedMethod")) {
        p->has_method = true;
        return xml_code_is_among(text, "GET HEAD PUT POST DELETE")
                   ? S3_OK
                   : refuse(r, S3_InvalidRequest,
                            "Found unsupported HTTP method in CORS config. Unsupported method is "
                            "%.*s",
                            SLICE_ARG(text));
    }
    if (slice_is(name, "MaxAgeSeconds")) {
        return text_number(text, &(uint64_t){0}) ? S3_OK : S3_MalformedXML;
    }
    if (!xml_code_is_among(name, "AllowedOrigin AllowedHeader ExposeHeader ID") ||
        !is_header_value(text)) {
        return S3_MalformedXML;
    }
    p->has_origin |= slice_is(name, "AllowedOrigin");
    if (memchr(text.data, '*', text.size) != memrchr(text.data, '*', text.size)) {
        return refuse(r, S3_InvalidRequest, "%.*s \"%.*s\" can not have more than one wildcard.",
                      SLICE_ARG(name), SLICE_ARG(text));
    }
    return S3_OK;
}

static s3_code end_rule(rules_parser *p)
{
    if (!p->has_origin || !p->has_method) {
        return refuse(p->request, S3_MalformedXML,
                      "Each CORSRule needs an AllowedOrigin and an AllowedMethod");
    }
    p->has_origin = p->has_method = false;
    if (++p->rules > RULES_MAX) {
        return refuse(p->request, S3_InvalidRequest, "A bucket has at most %d CORS rules",
                      RULES_MAX);
    }
    return S3_OK;
}

static bool take_element(void *context, slice path, slice text)
{
    rules_parser *p = context;
    if (slice_is(path, RULE)) {
        text.size = 0;
        p->code = end_rule(p);
    } else {
        text = text_trim(text);
        p->code = text_skip(&path, RULE "/") ? check_element(p, path, text) : S3_MalformedXML;
    }
    metadata_add(&p->request->metadata, ENTRY_CORS, path, text);
    return p->code == S3_OK;
}

static s3_code replace_rules(request *r)
{
    r->reply.status = slice_is(r->method, "PUT") ? 200 : 204;
    return replace_entries(r, ENTRIES(ENTRY_CORS));
}

s3_code put_cors(request *r)
{
    rules_parser p = {r};
    buffer_clear(&r->metadata);
    if (r->payload.data.size > CORS_MAX_BYTES) {
        return refuse(r, S3_MaxMessageLengthExceeded, "CORS rules take at most %d bytes",
                      (int)CORS_MAX_BYTES);
    }
    bool sound = xml_parse(buffer_slice(&r->payload.data), "CORSConfiguration", take_element, &p);
    CHECK(p.code);
    return sound && p.rules > 0 ? commit_one(r, replace_rules) : S3_MalformedXML;
}

s3_code delete_cors(request *r)
{
    return commit_one(r, replace_rules);
}

s3_code get_cors(request *r)
{
    slice settings;
    CHECK(find_metadata(r, &settings));
    if (!metadata_value(settings, ENTRY_CORS).data) {
        return S3_NoSuchCORSConfiguration;
    }
    buffer *out = reply_document(r, "CORSConfiguration");
    bool in_rule = false;
    field entry;
    for (size_t at = 0; metadata_next(settings, ENTRY_CORS, &at, &entry);) {
        if (!in_rule) {
            xml_open(out, RULE);
        }
        in_rule = !slice_is(entry.name, RULE);
        if (in_rule) {
            buffer_printf(out, "<%.*s>", SLICE_ARG(entry.name));
            xml_escape(out, entry.value);
        }
        buffer_printf(out, "</%.*s>", SLICE_ARG(entry.name));
    }
    xml_close(out, "CORSConfiguration");
    return S3_OK;
}

/* ---- Requests ---- */

/* A place in the settings, within one rule. */
typedef struct rule {
    slice settings;
    size_t at;
} rule;

/* Gives the rule's next value of an element. After the last, `*u` is at the next rule. */
static bool rule_next(rule *u, const char *element, slice *value)
{
    field entry;
    while (metadata_next(u->settings, ENTRY_CORS, &u->at, &entry) && !slice_is(entry.name, RULE)) {
        if (slice_is(entry.name, element)) {
            *value = entry.value;
            return true;
        }
    }
    return false;
}

static bool pattern_matches(slice pattern, slice text)
{
    bool has_wildcard = memchr(pattern.data, '*', pattern.size);
    slice start = text_cut(&pattern, '*');
    size_t size = start.size + pattern.size;
    return text.data && (has_wildcard ? text.size >= size : text.size == size) &&
           strncasecmp(text.data, start.data, start.size) == 0 &&
           strncasecmp(text.data + text.size - pattern.size, pattern.data, pattern.size) == 0;
}

/* The first of the element's patterns that matches. Its data is NULL if none does. */
static slice rule_find(rule u, const char *element, slice text)
{
    for (slice pattern; rule_next(&u, element, &pattern);) {
        if (pattern_matches(pattern, text)) {
            return pattern;
        }
    }
    return (slice){0};
}

static bool rule_allows(rule u, const request *r)
{
    slice method = request_header(r, "access-control-request-method");
    if (!rule_find(u, "AllowedOrigin", request_header(r, "origin")).data ||
        !rule_find(u, "AllowedMethod", method.data ? method : r->method).data) {
        return false;
    }
    for (slice rest = request_header(r, "access-control-request-headers"); rest.size > 0;) {
        slice name = text_trim(text_cut(&rest, ','));
        if (name.size > 0 && !rule_find(u, "AllowedHeader", name).data) {
            return false;
        }
    }
    return true;
}

static void add_header(request *r, const char *name, slice value)
{
    if (value.size > 0) {
        buffer_printf(&r->cors_headers, "%s%c%.*s%c", name, 0, SLICE_ARG(value), 0);
    }
}

static void add_list(request *r, const char *name, rule u, const char *element)
{
    buffer list = {0};
    for (slice value; rule_next(&u, element, &value);) {
        buffer_add_text(&list, list.size > 0 ? ", " : "");
        buffer_add(&list, value);
    }
    add_header(r, name, buffer_slice(&list));
    r->cors_headers.failed |= list.failed;
    buffer_free(&list);
}

static void add_headers(request *r, rule u)
{
    slice origin = request_header(r, "origin");
    bool any = slice_is(rule_find(u, "AllowedOrigin", origin), "*");
    add_header(r, "Access-Control-Allow-Origin", any ? slice_of("*") : origin);
    add_header(r, "Access-Control-Allow-Credentials", slice_of(any ? "" : "true"));
    add_header(r, "Access-Control-Allow-Headers",
               request_header(r, "access-control-request-headers"));
    add_list(r, "Access-Control-Allow-Methods", u, "AllowedMethod");
    add_list(r, "Access-Control-Expose-Headers", u, "ExposeHeader");
    add_list(r, "Access-Control-Max-Age", u, "MaxAgeSeconds");
}

/* `*has_rules` is false also for a bucket that is missing. */
static s3_code match_rules(request *r, bool *has_rules, bool *allowed)
{
    bucket_info bucket;
    rule u = {0};
    s3_code code = find_bucket(r, r->name.bucket, &bucket);
    if (code == S3_NoSuchBucket) {
        buffer_clear(&r->reply.details);
        buffer_clear(&r->reply.message);
        return S3_OK;
    }
    CHECK(code);
    CHECK(bucket_settings(r, &bucket, &u.settings));
    *has_rules = metadata_value(u.settings, ENTRY_CORS).data;
    if (*has_rules) {
        add_header(
            r, "Vary",
            slice_of("Origin, Access-Control-Request-Headers, Access-Control-Request-Method"));
    }
    for (; *has_rules && u.at < u.settings.size; rule_next(&u, "", &(slice){0})) {
        if (rule_allows(u, r)) {
            *allowed = true;
            add_headers(r, u);
            break;
        }
    }
    return r->cors_headers.failed ? S3_SlowDown : S3_OK;
}

s3_code apply_cors(request *r)
{
    return match_rules(r, &(bool){false}, &(bool){false});
}

s3_code answer_preflight(request *r)
{
    if (!request_header(r, "origin").data) {
        return S3_BadRequest;
    }
    bool has_rules = false;
    bool allowed = false;
    CHECK(match_rules(r, &has_rules, &allowed));
    if (!has_rules) {
        return S3_AccessForbidden;
    }
    if (!request_header(r, "access-control-request-method").data) {
        buffer_clear(&r->cors_headers);
        return refuse(r, S3_BadRequest, "Invalid Access-Control-Request-Method: null");
    }
    return allowed ? S3_OK
                   : refuse(r, S3_AccessForbidden,
                            "CORSResponse: This CORS request is not allowed. No rule of the "
                            "bucket allows its origin, its method and all of its headers.");
}
