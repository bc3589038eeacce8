#include "server/http/payload.h"

#include "base/text.h"

#include <stdlib.h>

#define OBJECT_BUFFER_BYTES MIB
#define SMALL_BYTES (64 * KIB)
/* What aws-chunked adds to a small body. If it adds more, the body goes to the spool. */
#define FRAMING_BYTES (2 * KIB)

s3_code payload_measure(request *r)
{
    payload *p = &r->payload;
    slice coding = request_header(r, "transfer-encoding");
    if (coding.data) {
        p->wire_size = SIZE_UNKNOWN;
        p->unframed = !text_matches(coding, "chunked");
        return p->unframed ? refuse(r, S3_NotImplemented, "Transfer-Encoding must be chunked")
                           : S3_OK;
    }
    /* libmicrohttpd has refused a length that is no number. */
    text_number(request_header(r, "content-length"), &p->wire_size);
    p->unframed = p->wire_size == SIZE_UNKNOWN;
    return p->unframed ? S3_EntityTooLarge : S3_OK;
}

static s3_code expect_sha256(request *r)
{
    payload *p = &r->payload;
    slice value = request_header(r, "x-amz-content-sha256");
    if (!value.data || slice_is(value, SIGV4_UNSIGNED)) {
        return S3_OK;
    }
    if (hex_decode(value, p->sha256.claimed.bytes, 32)) {
        p->sha256.claimed.kind = CHECKSUM_SHA256;
        hasher_start(&p->sha256.hasher, CHECKSUM_SHA256);
        return S3_OK;
    }
    if (slice_is(value, "STREAMING-UNSIGNED-PAYLOAD-TRAILER") && !p->chunked) {
        p->chunked = calloc(1, sizeof *p->chunked);
        return p->chunked ? S3_OK : S3_SlowDown;
    }
    /* Authentication has set up a body with signed chunks. */
    return p->chunked
               ? S3_OK
               : refuse(r, S3_InvalidArgument,
                        "x-amz-content-sha256 must be UNSIGNED-PAYLOAD, "
                        "STREAMING-UNSIGNED-PAYLOAD-TRAILER, "
                        "STREAMING-AWS4-HMAC-SHA256-PAYLOAD, "
                        "STREAMING-AWS4-HMAC-SHA256-PAYLOAD-TRAILER or a valid sha256 value.");
}

static s3_code expect_checksum(request *r)
{
    payload *p = &r->payload;
    slice trailer = request_header(r, "x-amz-trailer");
    checksum_kind kind = checksum_kind_of(trailer, CHECKSUM_HEADER_PREFIX);
    p->has_trailer = trailer.data;
    if (p->has_trailer && (kind == CHECKSUM_NONE || !p->chunked)) {
        return refuse(r, S3_InvalidRequest,
                      "The value specified in the x-amz-trailer header is not supported");
    }
    for (const field *f = r->headers; f < r->headers + r->header_count; f++) {
        checksum_kind named = checksum_kind_of(f->name, CHECKSUM_HEADER_PREFIX);
        if (named == CHECKSUM_NONE) {
            continue;
        }
        if (kind != CHECKSUM_NONE) {
            return refuse(r, S3_InvalidRequest,
                          "Expecting a single x-amz-checksum- header. Multiple checksum Types are "
                          "not allowed.");
        }
        kind = named;
        if (!checksum_decode(kind, f->value, &p->sum.claimed)) {
            return refuse(r, S3_BadDigest, "Value for %s header is invalid.",
                          checksum_kinds[kind].header);
        }
    }
    if (kind == CHECKSUM_NONE) {
        kind = checksum_kind_of(request_header(r, "x-amz-sdk-checksum-algorithm"), "");
    }
    hasher_start(&p->sum.hasher, kind);
    return S3_OK;
}

static s3_code expect_size(request *r)
{
    payload *p = &r->payload;
    p->size = p->chunked ? SIZE_UNKNOWN : p->wire_size;
    if (p->chunked) {
        const char *name = "x-amz-decoded-content-length";
        CHECK(request_number(r, request_header(r, name), name, &p->size));
    }
    if (r->operation->body != BODY_OBJECT) {
        return p->size != SIZE_UNKNOWN && p->size > DOCUMENT_MAX_BYTES ? S3_MaxMessageLengthExceeded
                                                                       : S3_OK;
    }
    if (p->size == 0 && request_header(r, "x-amz-rdma-token").data) {
        return refuse(r, S3_NotImplemented,
                      "This server takes no bytes by RDMA. Send them as the body.");
    }
    if (p->size == SIZE_UNKNOWN ||
        (p->wire_size == 0 && !request_header(r, "content-length").data)) {
        return S3_MissingContentLength;
    }
    return p->size > OBJECT_MAX_BYTES ? S3_EntityTooLarge : S3_OK;
}

s3_code payload_begin(request *r)
{
    payload *p = &r->payload;
    body_kind body = r->operation->body;
    if (body == BODY_NONE && p->wire_size == 0) {
        return S3_OK;
    }
    CHECK(expect_sha256(r));
    CHECK(expect_size(r));
    if (body != BODY_PARTS) {
        CHECK(expect_checksum(r));
    }
    slice md5 = request_header(r, "content-md5");
    if (md5.data && !checksum_decode(CHECKSUM_MD5, md5, &p->md5.claimed)) {
        return S3_InvalidDigest;
    }
    hasher_start(&p->md5.hasher, md5.data || body == BODY_OBJECT ? CHECKSUM_MD5 : CHECKSUM_NONE);
    return S3_OK;
}

static void make_room(request *r, uint64_t wanted)
{
    payload *p = &r->payload;
    p->room = request_allowance(r, MIN(wanted, OBJECT_BUFFER_BYTES));
    request_charge(r, p->room);
    buffer_reserve(&p->data, p->room);
}

void payload_begin_copy(request *r, uint64_t size, checksum_kind kind)
{
    /* What the headers said of the request's own, empty body does not hold for these bytes. */
    payload *p = &r->payload;
    payload_free(p);
    *p = (payload){.size = size};
    hasher_start(&p->md5.hasher, CHECKSUM_MD5);
    hasher_start(&p->sum.hasher, kind);
    make_room(r, size);
}

s3_code payload_begin_rdma(request *r, uint64_t size)
{
    payload *p = &r->payload;
    if (p->wire_size > 0 || p->sum.claimed.kind == CHECKSUM_NONE) {
        return refuse(r, S3_InvalidRequest,
                      "A write by RDMA needs an empty body and an x-amz-checksum- header");
    }
    p->size = size;
    /* MD5 is slower than a network. No client can expect it of an object that has parts. */
    p->skips_md5 = request_parameter(r, "uploadId").data && p->md5.claimed.kind == CHECKSUM_NONE;
    hasher_add(&p->md5.hasher, slice_of(p->skips_md5 ? r->id : ""));
    return size > OBJECT_MAX_BYTES ? S3_EntityTooLarge : S3_OK;
}

s3_code payload_receive(request *r, slice *bytes)
{
    payload *p = &r->payload;
    size_t size = bytes->size;
    if (r->operation->body == BODY_OBJECT) {
        if (p->room == 0) {
            make_room(r, p->chunked ? p->size + p->size / 64 + FRAMING_BYTES : p->size);
        }
        size = MIN(size, p->room - p->data.size);
    } else if (p->data.size + size > DOCUMENT_MAX_BYTES) {
        return S3_MaxMessageLengthExceeded;
    }
    size_t capacity = p->data.capacity;
    buffer_append(&p->data, bytes->data, size);
    size_t growth = p->data.capacity - capacity;
    if (p->data.failed || (growth > 0 && !request_charge(r, growth))) {
        return S3_SlowDown;
    }
    *bytes = slice_from(*bytes, size);
    return bytes->size > 0 ? request_then(r, ON_WRITER, payload_spool) : S3_OK;
}

s3_code payload_extend(request *r, slice bytes)
{
    payload *p = &r->payload;
    p->size += bytes.size;
    p->spooled.left += bytes.size;
    buffer_add(&p->data, bytes);
    return p->data.failed ? S3_SlowDown : S3_OK;
}

static s3_code judge_framing(request *r, chunked_result result)
{
    switch (result) {
    case CHUNKED_OK:
        return S3_OK;
    case CHUNKED_BAD_SIGNATURE:
        return S3_SignatureDoesNotMatch;
    case CHUNKED_BAD_TRAILER:
        return S3_MalformedTrailerError;
    case CHUNKED_CUT_SHORT:
        return refuse(r, S3_IncompleteBody, "The request body terminated unexpectedly");
    default:
        return refuse(r, S3_InvalidRequest, "The body is not in the aws-chunked encoding");
    }
}

static s3_code add_to_sums(payload *p, slice bytes)
{
    p->decoded += bytes.size;
    if (!p->skips_md5) {
        hasher_add(&p->md5.hasher, bytes);
    }
    hasher_add(&p->sha256.hasher, bytes);
    hasher_add(&p->sum.hasher, bytes);
    return p->decoded > p->size ? S3_IncompleteBody : S3_OK;
}

/* Leaves the plain bytes in `data`. */
static s3_code digest(request *r)
{
    payload *p = &r->payload;
    if (p->chunked) {
        CHECK(judge_framing(r, chunked_decode(p->chunked, p->data.data, &p->data.size)));
    }
    return add_to_sums(p, buffer_slice(&p->data));
}

static s3_code write_out(request *r, slice bytes)
{
    payload *p = &r->payload;
    if (!p->spooled.spool) {
        p->spooled = (spooled){&r->service->spool, p->size, .done = 0};
    }
    STORE(spooled_write(&p->spooled, bytes, &r->error));
    buffer_clear(&p->data);
    return S3_OK;
}

s3_code payload_spool(request *r)
{
    CHECK(digest(r));
    return write_out(r, buffer_slice(&r->payload.data));
}

s3_code payload_take(request *r, slice bytes)
{
    payload *p = &r->payload;
    if (p->size <= OBJECT_BUFFER_BYTES) {
        buffer_add(&p->data, bytes);
        return p->data.failed ? S3_SlowDown : S3_OK;
    }
    CHECK(add_to_sums(p, bytes));
    return write_out(r, bytes);
}

bool payload_is_small(const payload *p)
{
    return !p->spooled.spool && p->data.size <= SMALL_BYTES;
}

static s3_code settle(body_sum *t, s3_code mismatch)
{
    if (!hasher_finish(&t->hasher, &t->result)) {
        return S3_InternalError;
    }
    return t->claimed.kind == CHECKSUM_NONE || checksum_equal(&t->claimed, &t->result) ? S3_OK
                                                                                       : mismatch;
}

s3_code payload_finish(request *r)
{
    payload *p = &r->payload;
    CHECK(digest(r));
    if (p->chunked) {
        CHECK(judge_framing(r, chunked_finish(p->chunked)));
        if (p->chunked->trailer.kind != (p->has_trailer ? p->sum.hasher.kind : CHECKSUM_NONE)) {
            return S3_MalformedTrailerError;
        }
        p->sum.claimed = p->has_trailer ? p->chunked->trailer : p->sum.claimed;
    }
    if (p->size != SIZE_UNKNOWN && p->decoded != p->size) {
        return S3_IncompleteBody;
    }
    CHECK(settle(&p->sha256, S3_XAmzContentSHA256Mismatch));
    CHECK(settle(&p->md5, S3_BadDigest));
    s3_code code = settle(&p->sum, S3_BadDigest);
    if (code == S3_BadDigest) {
        return refuse(r, code, "The %s you specified did not match the calculated checksum.",
                      checksum_kinds[p->sum.result.kind].name);
    }
    return code == S3_OK && p->spooled.spool ? write_out(r, buffer_slice(&p->data)) : code;
}

s3_code payload_then_run(request *r)
{
    const operation *o = r->operation;
    if (o->body != BODY_NONE || r->payload.wire_size > 0) {
        CHECK(payload_finish(r));
    }
    return o->body == BODY_OBJECT ? commit_one(r, o->run) : request_then(r, o->place, o->run);
}

s3_code payload_place(request *r, slice *extents)
{
    payload *p = &r->payload;
    if (p->spooled.spool) {
        STORE(transaction_add_segments(r->context->transaction, buffer_slice(&p->spooled.arrived),
                                       &r->error));
    } else if (!p->kept) {
        STORE(transaction_append(r->context->transaction, buffer_slice(&p->data),
                                 &p->spooled.extents, &r->error));
    }
    p->kept = true;
    *extents = buffer_slice(&p->spooled.extents);
    return S3_OK;
}

void payload_release_runs(request *r)
{
    spooled_close(&r->payload.spooled, !r->payload.kept);
}

void payload_free(payload *p)
{
    if (p->chunked) {
        chunked_close(p->chunked);
        free(p->chunked);
    }
    hasher_close(&p->md5.hasher);
    hasher_close(&p->sha256.hasher);
    hasher_close(&p->sum.hasher);
    buffer_free(&p->spooled.extents);
    buffer_free(&p->data);
}
