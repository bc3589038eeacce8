#include "server/ops/get.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/content.h"
#include "server/http/reply.h"
#include "server/ops/conditions.h"
#include "server/ops/rows.h"
#include "server/ops/uploads.h"

/* The bytes that a request asks for. */
typedef struct selection {
    object_part part;
    bool partial;
    bool by_range;
} selection;

static const struct {
    const char *parameter;
    const char *header;
} overrides[] = {
    {"response-cache-control", "Cache-Control"},
    {"response-content-disposition", "Content-Disposition"},
    {"response-content-encoding", "Content-Encoding"},
    {"response-content-language", "Content-Language"},
    {"response-content-type", "Content-Type"},
    {"response-expires", "Expires"},
};

/* A range that was asked of another version gives way to the whole of this one. */
static bool is_same_version(const request *r, const object *o)
{
    slice condition = request_header(r, "if-range");
    int64_t seconds = 0;
    return !condition.data ||
           (time_decode_http(condition, &seconds) ? seconds == o->facts.modified_ns / NS_PER_S
                                                  : etag_is_listed(condition, &o->facts.etag));
}

static s3_code select_part(request *r, const object *o, selection *s)
{
    uint64_t number = 0;
    CHECK(take_part_number(r, &number));
    if (request_header(r, "range").data) {
        return refuse(r, S3_InvalidRequest,
                      "Cannot specify both Range header and partNumber query parameter");
    }
    slice parts = metadata_value(o->facts.metadata, ENTRY_PARTS);
    if (number > (parts.data ? o->facts.etag.parts : 1)) {
        return refuse(r, S3_InvalidPart, "The requested partnumber is not satisfiable");
    }
    if (parts.data) {
        checksum_kind kind = metadata_checksum(o->facts.metadata).sum.kind;
        s->part = (object_part){0};
        for (uint64_t i = 0; i < number; i++) {
            part_next(&parts, kind, &s->part);
        }
        reply_header_number(r, "x-amz-mp-parts-count", o->facts.etag.parts);
    }
    s->partial = s->part.size > 0;
    return S3_OK;
}

static s3_code select_bytes(request *r, const object *o, selection *s)
{
    *s = (selection){.part.size = o->size};
    if (request_parameter(r, "partNumber").data) {
        return select_part(r, o, s);
    }
    /* HTTP lets a server ignore a range that is malformed, or several, and AWS does. */
    byte_range range;
    if (!range_decode(request_header(r, "range"), &range) || !is_same_version(r, o)) {
        return S3_OK;
    }
    s->partial = s->by_range = true;
    r->reply.length = o->size;
    return range_resolve(range, o->size, &s->part.first, &s->part.size) ? S3_OK : S3_InvalidRange;
}

static s3_code add_overrides(request *r, unsigned *given)
{
    for (size_t i = 0; i < COUNT_OF(overrides); i++) {
        slice value = request_parameter(r, overrides[i].parameter);
        if (!value.data) {
            continue;
        }
        if (!r->key) {
            return refuse(r, S3_InvalidRequest,
                          "Request specific response headers cannot be used for anonymous GET "
                          "requests.");
        }
        if (!is_header_value(value)) {
            return refuse(r, S3_InvalidArgument, "%s has a character that no header may have",
                          overrides[i].parameter);
        }
        reply_header(r, overrides[i].header, value);
        *given |= 1U << i;
    }
    return S3_OK;
}

static bool is_overridden(unsigned given, slice name)
{
    for (size_t i = 0; given >> i; i++) {
        if ((given >> i & 1) && slice_is(name, overrides[i].header)) {
            return true;
        }
    }
    return false;
}

static s3_code describe(request *r, const object *o)
{
    unsigned given = 0;
    CHECK(add_overrides(r, &given));
    bool has_type = is_overridden(given, slice_of("Content-Type"));
    field entry;
    for (size_t at = 0; metadata_next(o->facts.metadata, ENTRY_HEADER, &at, &entry);) {
        if (!is_overridden(given, entry.name)) {
            buffer_add(reply_header_begin(r, entry.name), entry.value);
            reply_header_end(r);
            has_type |= slice_is(entry.name, "Content-Type");
        }
    }
    if (!has_type) {
        reply_header_word(r, "Content-Type", "binary/octet-stream");
    }
    uint64_t tags = 0;
    for (size_t at = 0; metadata_next(o->facts.metadata, ENTRY_TAG, &at, &entry);) {
        tags++;
    }
    if (tags > 0) {
        reply_header_number(r, "x-amz-tagging-count", tags);
    }
    reply_header_etag(r, &o->facts.etag);
    reply_header_time(r, "Last-Modified", o->facts.modified_ns);
    reply_header_word(r, "Accept-Ranges", "bytes");
    return S3_OK;
}

/* A client checks the bytes that it gets against this, so it must be of just those. */
static void add_checksum(request *r, const object *o, const selection *s)
{
    if (s->by_range || !text_matches(request_header(r, "x-amz-checksum-mode"), "ENABLED")) {
        return;
    }
    object_checksum c = checksum_of_object(o);
    if (s->part.sum.kind != CHECKSUM_NONE) {
        reply_header_checksum(r, &(object_checksum){s->part.sum, false}, 0);
    } else if (s->part.size == o->size) {
        reply_header_checksum(r, &c, o->facts.etag.parts);
    } else {
        return;
    }
    reply_header_word(r, "x-amz-checksum-type", checksum_type(&c));
}

s3_code get_object(request *r)
{
    object o;
    bool unchanged = false;
    reply_clear(&r->reply);
    CHECK(find_readable(r, r->name, &o));
    CHECK(check_read_conditions(r, "", &o, &unchanged));
    CHECK(describe(r, &o));
    if (unchanged) {
        r->reply.status = 304;
        r->reply.length = o.size;
        return S3_OK;
    }
    selection s;
    CHECK(select_bytes(r, &o, &s));
    add_checksum(r, &o, &s);
    if (s.partial) {
        r->reply.status = 206;
        buffer_printf(reply_header_begin(r, slice_of("Content-Range")), "bytes %ju-%ju/%ju",
                      (uintmax_t)s.part.first, (uintmax_t)(s.part.first + s.part.size - 1),
                      (uintmax_t)o.size);
        reply_header_end(r);
    }
    if (!request_is_head(r)) {
        STORE(stream_add(&r->reply.stream, &r->service->files, &r->context->reader, &o,
                         s.part.first, s.part.size, &r->error));
    }
    return content_begin(r, s.part.size, NULL);
}
