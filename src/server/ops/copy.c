#include "server/ops/copy.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/payload.h"
#include "server/http/reply.h"
#include "server/ops/acl.h"
#include "server/ops/conditions.h"
#include "server/ops/put.h"
#include "server/ops/tagging.h"
#include "server/ops/uploads.h"

#define SOURCE_VERSION_HEADER "x-amz-copy-source-version-id"

/* Its data is NULL if the request names no version. */
static slice source_version(const request *r)
{
    slice query = request_header(r, "x-amz-copy-source");
    text_cut(&query, '?');
    return text_skip(&query, "versionId=") ? query : (slice){0};
}

/* Leaves the name's text in `r->items`. */
static s3_code take_source(request *r, url *source)
{
    slice query = request_header(r, "x-amz-copy-source");
    slice path = text_cut(&query, '?');
    CHECK(check_version_id(r, source_version(r)));
    buffer_clear(&r->items);
    if (!buffer_reserve(&r->items, path.size)) {
        return S3_SlowDown;
    }
    path = uri_decode(path, false, r->items.data);
    text_skip(&path, "/");
    source->bucket = text_cut(&path, '/');
    source->key = path;
    if (path.size == 0 || key_check(path, NULL) != TW_OK || !text_is_utf8(source->bucket)) {
        return refuse(r, S3_InvalidArgument,
                      "Copy Source must mention the source bucket and key: sourcebucket/sourcekey");
    }
    return S3_OK;
}

static s3_code find_source(request *r, url source, object *o)
{
    bool unchanged = false;
    s3_code code = find_readable_version(r, source, source_version(r), o);
    if (code == S3_MethodNotAllowed) {
        return refuse(r, S3_InvalidRequest, "The source of a copy may not be a delete marker");
    }
    CHECK(code);
    CHECK(check_read_conditions(r, "x-amz-copy-source-", o, &unchanged));
    return unchanged ? S3_PreconditionFailed : S3_OK;
}

static s3_code take_directive(request *r, const char *header, bool *replaces)
{
    slice value = request_header(r, header);
    *replaces = text_matches(value, "REPLACE");
    return !value.data || *replaces || text_matches(value, "COPY")
               ? S3_OK
               : refuse(r, S3_InvalidArgument, "%s must be COPY or REPLACE", header);
}

/* Builds `r->metadata`. It reads no row, so `source` stays valid. */
static s3_code take_metadata(request *r, const object *source)
{
    bool headers = false;
    bool tags = false;
    CHECK(take_directive(r, "x-amz-metadata-directive", &headers));
    CHECK(take_directive(r, "x-amz-tagging-directive", &tags));
    if (headers) {
        CHECK(metadata_take_headers(r));
    }
    if (tags) {
        CHECK(metadata_take_tags(r));
    }
    /* A copy must not publish by accident what was marked private. */
    bool acl = request_header(r, "x-amz-acl").size > 0;
    metadata_add_some(&r->metadata, source->facts.metadata,
                      (headers ? 0 : ENTRIES(ENTRY_HEADER)) | (tags ? 0 : ENTRIES(ENTRY_TAG)) |
                          (acl ? 0 : ENTRIES(ENTRY_ACL)));
    return S3_OK;
}

static void reply_result(request *r, const char *root, const object_facts *facts,
                         const object_checksum *c)
{
    buffer *out = reply_document(r, root);
    xml_etag(out, &facts->etag);
    xml_time(out, "LastModified", facts->modified_ns);
    xml_checksum(out, c, facts->etag.parts);
    xml_close(out, root);
}

static s3_code commit_object(request *r)
{
    object_facts facts;
    CHECK(store_payload(r, &facts));
    reply_result(r, "CopyObjectResult", &facts, &(object_checksum){r->payload.sum.result, false});
    return S3_OK;
}

static s3_code commit_part(request *r)
{
    CHECK(store_part(r));
    object_facts facts = {clock_ns(CLOCK_REALTIME), .etag = payload_etag(&r->payload)};
    reply_result(r, "CopyPartResult", &facts, &(object_checksum){r->payload.sum.result, false});
    return S3_OK;
}

/* One buffer a step, so that long copies share the writers with everything else. */
static s3_code copy_some(request *r)
{
    payload *p = &r->payload;
    stream *source = &r->reply.stream;
    size_t size = stream_round(source, MIN(p->room, source->left));
    if (p->data.failed || r->service->aborting) {
        return S3_SlowDown;
    }
    STORE(stream_read(source, &r->context->reader, p->data.data, size, &p->data.size, &r->error));
    if (source->left > 0) {
        CHECK(payload_spool(r));
        return request_then(r, ON_WRITER, copy_some);
    }
    CHECK(payload_finish(r));
    return commit_one(r, r->operation->run == copy_part ? commit_part : commit_object);
}

static s3_code start_copy(request *r, const object *source, uint64_t first, uint64_t size,
                          checksum_kind kind)
{
    reply_clear(&r->reply);
    reply_version_id(r, SOURCE_VERSION_HEADER, &source->facts.life);
    STORE(stream_add(&r->reply.stream, &r->service->files, &r->context->reader, source, first, size,
                     &r->error));
    payload_begin_copy(r, size, kind);
    return request_then(r, ON_WRITER, copy_some);
}

/* The copy points at the source's bytes, so it has the source's ETag, checksum and parts. */
static s3_code commit_shared(request *r)
{
    bucket_info bucket;
    url name;
    object o;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(check_replace(r, &bucket));
    CHECK(take_source(r, &name));
    CHECK(find_source(r, name, &o));
    CHECK(take_metadata(r, &o));
    metadata_add_some(&r->metadata, o.facts.metadata,
                      ENTRIES(ENTRY_CHECKSUM) | ENTRIES(ENTRY_PARTS));
    reply_version_id(r, SOURCE_VERSION_HEADER, &o.facts.life);
    object_checksum c = metadata_checksum(o.facts.metadata);
    object_facts facts = {.etag = o.facts.etag};
    CHECK(store_copy(r, o.extents, &facts));
    reply_result(r, "CopyObjectResult", &facts, &c);
    return S3_OK;
}

static s3_code refuse_body(request *r)
{
    return r->payload.decoded == 0 ? S3_OK
                                   : refuse(r, S3_InvalidRequest, "A copy request has no body");
}

s3_code copy_object(request *r)
{
    url name;
    object source;
    bucket_info bucket;
    buffer_clear(&r->metadata);
    CHECK(refuse_body(r));
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(metadata_take_acl(r));
    CHECK(take_source(r, &name));
    CHECK(find_source(r, name, &source));
    checksum_kind kind = checksum_kind_of(request_header(r, "x-amz-checksum-algorithm"), "");
    if (slice_equal(name.bucket, r->name.bucket) && slice_equal(name.key, r->name.key) && !kind &&
        !source_version(r).data && !request_header(r, "x-amz-storage-class").data &&
        !text_matches(request_header(r, "x-amz-metadata-directive"), "REPLACE")) {
        return refuse(r, S3_InvalidRequest,
                      "This copy request is illegal because it is trying to copy an object to "
                      "itself without changing the object's metadata, storage class, website "
                      "redirect location or encryption attributes.");
    }
    /* Only a new checksum needs the bytes. */
    object_checksum has = metadata_checksum(source.facts.metadata);
    if (!kind || (kind == has.sum.kind && !has.composite)) {
        return commit_one(r, commit_shared);
    }
    CHECK(take_metadata(r, &source));
    return start_copy(r, &source, 0, source.size, kind);
}

s3_code copy_part(request *r)
{
    url name;
    object source;
    CHECK(refuse_body(r));
    CHECK(take_source(r, &name));
    CHECK(find_source(r, name, &source));
    slice text = request_header(r, "x-amz-copy-source-range");
    byte_range range;
    checksum_kind kind = r->payload.sum.hasher.kind; /* the upload's */
    if (!text.data) {
        return start_copy(r, &source, 0, source.size, kind);
    }
    if (!range_decode(text, &range) || !range.has_first || !range.has_last) {
        return refuse(
            r, S3_InvalidArgument,
            "The x-amz-copy-source-range value must be of the form bytes=first-last where "
            "first and last are the zero-based offsets of the first and last bytes to "
            "copy");
    }
    if (range.last >= source.size) {
        r->reply.length = source.size;
        return S3_InvalidRange;
    }
    return start_copy(r, &source, range.first, range.last - range.first + 1, kind);
}
