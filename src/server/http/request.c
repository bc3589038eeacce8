#include "server/http/request.h"

#include "base/text.h"
#include "s3/protocol/xml.h"

#include <microhttpd.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#define MESSAGE_BYTES 512
#define BUDGET_BYTES (24 * MIB)
#define BUDGET_OVERDRAWN_BYTES (64 * MIB)
#define ALLOWANCE_MIN_BYTES (8 * KIB)
/* One request gets at most this share of what is left. */
#define ALLOWANCE_DIVISOR 12

/* Decoded text goes into the space after the fields. */
typedef struct parser {
    request *request;
    char *free;
} parser;

static slice decode(parser *p, slice text)
{
    /* libmicrohttpd has turned a query's '+' into spaces. */
    if (!memchr(text.data, '%', text.size)) {
        return text;
    }
    slice decoded = uri_decode(text, false, p->free);
    p->free += decoded.size;
    return decoded;
}

static slice lower(parser *p, slice text)
{
    for (size_t i = 0; i < text.size; i++) {
        char c = text.data[i];
        *p->free++ = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    return (slice){p->free - text.size, text.size};
}

static enum MHD_Result add_field(void *context, enum MHD_ValueKind kind, const char *name,
                                 size_t name_size, const char *value, size_t value_size)
{
    parser *p = context;
    request *r = p->request;
    field f = {{name, name_size}, {value ? value : "", value_size}};
    if (kind == MHD_HEADER_KIND) {
        r->headers[r->header_count++] = (field){lower(p, f.name), text_trim(f.value)};
    } else if (name_size > 0) {
        f.name = decode(p, f.name);
        r->query[r->query_count++] = (field){f.name, decode(p, f.value)};
    }
    return MHD_YES;
}

/* The part of the host's name before a domain that this server answers for. */
static slice bucket_of_host(const request *r)
{
    slice rest = request_header(r, "host");
    slice host = text_cut(&rest, ':');
    const char *domains[] = {r->service->options.domain, "localhost"};
    for (size_t i = 0; i < COUNT_OF(domains); i++) {
        size_t size = domains[i] ? strlen(domains[i]) : SIZE_MAX;
        if (size <= host.size && text_matches(slice_from(host, host.size - size), domains[i])) {
            size_t before = host.size - size;
            if (before == 0 || host.data[before - 1] == '.') {
                return (slice){host.data, before - (before > 0)};
            }
        }
    }
    return (slice){"", 0};
}

/* HTTP lets a request name the whole URL, as AWS's CRT does if it is given an endpoint. That URL's
 * host must be the one in the header, which is signed. */
static slice path_of_target(const request *r, slice target)
{
    slice rest = target;
    if (!text_skip(&rest, "http://") && !text_skip(&rest, "https://")) {
        return target;
    }
    const char *slash = memchr(rest.data, '/', rest.size);
    slice host = {rest.data, slash ? (size_t)(slash - rest.data) : rest.size};
    slice signed_host = request_header(r, "host");
    if (host.size == 0 || host.size != signed_host.size ||
        strncasecmp(host.data, signed_host.data, host.size) != 0) {
        return target;
    }
    return slash ? slice_from(rest, host.size) : slice_of("/");
}

static s3_code parse_name(parser *p)
{
    request *r = p->request;
    r->path = path_of_target(r, r->path);
    slice path = r->path;
    if (!text_skip(&path, "/")) {
        return S3_InvalidURI;
    }
    path = decode(p, path);
    r->name.bucket = bucket_of_host(r);
    r->bucket_in_host = r->name.bucket.size > 0;
    if (!r->bucket_in_host) {
        r->name.bucket = text_cut(&path, '/');
    }
    r->name.key = path;
    if (!text_is_utf8(r->name.bucket) || !text_is_utf8(path) || memchr(path.data, 0, path.size) ||
        (r->name.bucket.size == 0 && path.size > 0)) {
        r->name = (url){{"", 0}, {"", 0}};
        return S3_InvalidURI;
    }
    if (path.size > KEY_MAX_BYTES) {
        xml_number(&r->reply.details, "Size", path.size);
        xml_number(&r->reply.details, "MaxSizeAllowed", KEY_MAX_BYTES);
        return S3_KeyTooLongError;
    }
    return S3_OK;
}

static bool is_signature_parameter(slice name)
{
    return slice_is(name, "X-Amz-Algorithm") || slice_is(name, "X-Amz-Credential") ||
           slice_is(name, "X-Amz-Date") || slice_is(name, "X-Amz-Expires") ||
           slice_is(name, "X-Amz-SignedHeaders") || slice_is(name, "X-Amz-Signature");
}

s3_code request_parse(request *r, const char *method, const char *path)
{
    struct MHD_Connection *c = r->connection;
    r->method = slice_of(method);
    r->path = slice_of(path);
    r->name = (url){{"", 0}, {"", 0}};
    size_t size = MHD_get_connection_info(c, MHD_CONNECTION_INFO_REQUEST_HEADER_SIZE)->header_size;
    size_t sent = (size_t)MHD_get_connection_values_n(c, MHD_HEADER_KIND, NULL, NULL);
    size_t asked = (size_t)MHD_get_connection_values_n(c, MHD_GET_ARGUMENT_KIND, NULL, NULL);
    size_t bytes = (2 * asked + sent) * sizeof(field) + 2 * size;
    if (bytes > r->query_bytes) {
        free(r->query);
        r->query = malloc(bytes);
        r->query_bytes = r->query ? bytes : 0;
    }
    if (!r->query) {
        return S3_SlowDown;
    }
    r->headers = r->query + asked;
    parser p = {r, (char *)(r->headers + sent + asked)};
    MHD_get_connection_values_n(c, MHD_HEADER_KIND | MHD_GET_ARGUMENT_KIND, add_field, &p);
    r->sent_header_count = r->header_count;
    if (size > HEADERS_MAX_BYTES || asked > SIGV4_QUERY_MAX) {
        return S3_RequestHeaderSectionTooLarge;
    }
    /* A presigned address has nowhere else to carry these. */
    for (const field *f = r->query; f < r->query + r->query_count; f++) {
        if (!text_is_utf8(f->name) || !text_is_utf8(f->value)) {
            return S3_InvalidURI;
        }
        if (f->name.size > 6 && strncasecmp(f->name.data, "x-amz-", 6) == 0 &&
            !is_signature_parameter(f->name)) {
            r->headers[r->header_count++] = (field){lower(&p, f->name), f->value};
        }
    }
    return parse_name(&p);
}

void reply_message(request *r, const char *format, ...)
{
    char text[MESSAGE_BYTES];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    /* It may quote a header, which can hold any bytes, and the document must stay well-formed. */
    for (char *at = text; *at; at++) {
        *at = (char)(*at >= ' ' && *at <= '~' ? *at : '?');
    }
    buffer_clear(&r->reply.message);
    buffer_add_text(&r->reply.message, text);
}

s3_code request_number(request *r, slice text, const char *name, uint64_t *number)
{
    if (text.data && !text_number(text, number)) {
        return refuse(r, S3_InvalidArgument, "Provided %s not an integer or within integer range",
                      name);
    }
    return S3_OK;
}

s3_code request_failed(request *r, tw_status status)
{
    /* On a loop, anything may have failed for being cold. A reader finds out. */
    view *v = r->context->view;
    if (v) {
        if (status != TW_WOULD_WAIT) {
            view_rest(v);
        }
        return S3_WOULD_WAIT;
    }
    if (status == TW_CORRUPT) {
        return refuse(r, S3_InternalError,
                      "The stored data is damaged. Run `tensorwell check` on the server.");
    }
    const tw_store *store = r->service->store;
    if (store->backend->catalog_is_remote) {
        if (status == TW_NO_SPACE) {
            return refuse(r, S3_InsufficientStorage,
                          "This store's database or the server's disk is full.");
        }
        if (status == TW_IO || status == TW_DENIED || status == TW_UNSUPPORTED) {
            return refuse(r, S3_ServiceUnavailable,
                          "This store's database or S3 back end cannot be used now. Try again.");
        }
    }
    if (store_is_remote(store) && (status == TW_IO || status == TW_DENIED)) {
        return S3_ServiceUnavailable;
    }
    return status == TW_CHANGED     ? S3_MOVED
           : status == TW_NO_SPACE  ? S3_InsufficientStorage
           : status == TW_NO_MEMORY ? S3_SlowDown
                                    : S3_InternalError;
}

s3_code request_catalog(request *r, catalog **c)
{
    step_context *with = r->context;
    if (!with->catalog) {
        STORE(with->view ? view_catalog(with->view, c)
                         : store_begin(r->service->store, false, c, &r->error));
        with->catalog = *c;
    }
    *c = with->catalog;
    return S3_OK;
}

size_t request_allowance(const request *r, uint64_t wanted)
{
    uint64_t used = r->service->buffered_bytes;
    uint64_t left = BUDGET_BYTES - MIN(used, BUDGET_BYTES);
    return MIN(wanted, MAX(left / ALLOWANCE_DIVISOR, ALLOWANCE_MIN_BYTES));
}

bool request_charge(request *r, uint64_t bytes)
{
    /* What every request may have anyway is not worth a write to shared memory. */
    if (bytes <= ALLOWANCE_MIN_BYTES && r->charged_bytes == 0) {
        return true;
    }
    r->charged_bytes += bytes;
    return atomic_fetch_add(&r->service->buffered_bytes, bytes) + bytes <= BUDGET_OVERDRAWN_BYTES;
}

s3_code commit_one(request *r, step_fn *step)
{
    r->commit_bytes = ROW_BYTES + r->name.key.size + r->metadata.size + r->payload.data.size;
    return request_then(r, ON_COMMITTER, step);
}
