#include "server/ops/multipart.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/put.h"
#include "server/ops/uploads.h"

#include <sys/random.h>

/* Only the kind and the type count: an upload has no bytes yet. */
static s3_code take_checksum_plan(request *r, object_checksum *plan)
{
    slice type = request_header(r, "x-amz-checksum-type");
    checksum_kind kind = checksum_kind_of(request_header(r, "x-amz-checksum-algorithm"), "");
    *plan = (object_checksum){.sum.kind = kind, .composite = kind != CHECKSUM_CRC64NVME};
    if (!type.data) {
        return S3_OK;
    }
    if (kind == CHECKSUM_NONE) {
        return refuse(r, S3_InvalidRequest,
                      "The x-amz-checksum-type header can only be used with the "
                      "x-amz-checksum-algorithm header.");
    }
    plan->composite = text_matches(type, "COMPOSITE");
    if (plan->composite ? kind == CHECKSUM_CRC64NVME
                        : !text_matches(type, "FULL_OBJECT") || !checksum_kinds[kind].polynomial) {
        return refuse(r, S3_InvalidRequest,
                      "The %.*s checksum type cannot be used with the %s checksum algorithm.",
                      SLICE_ARG(type), checksum_kinds[kind].name);
    }
    return S3_OK;
}

s3_code create_upload(request *r)
{
    bucket_info bucket;
    object_checksum plan;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(metadata_take_all(r));
    CHECK(take_checksum_plan(r, &plan));
    metadata_add_checksum(&r->metadata, &plan);
    metadata_add(&r->metadata, ENTRY_KEY, slice_of(""), r->name.key);

    uint64_t unique[2] = {__builtin_bswap64((uint64_t)clock_ns(CLOCK_REALTIME))};
    if (r->metadata.failed || getrandom(&unique[1], sizeof unique[1], 0) < 0) {
        return S3_SlowDown;
    }
    char digits[UPLOAD_ID_DIGITS];
    char key[SYSTEM_KEY_BYTES];
    slice id = {digits, sizeof digits};
    hex_encode(unique, sizeof unique, digits);
    CHECK(put_system_row(r, upload_key(key, &bucket, id), (slice){0}, NULL,
                         buffer_slice(&r->metadata)));

    if (plan.sum.kind != CHECKSUM_NONE) {
        reply_header_word(r, "x-amz-checksum-algorithm", checksum_kinds[plan.sum.kind].name);
        reply_header_word(r, "x-amz-checksum-type", checksum_type(&plan));
    }
    buffer *out = reply_document(r, "InitiateMultipartUploadResult");
    xml_text(out, "Bucket", r->name.bucket);
    xml_key(out, r->name.key);
    xml_text(out, "UploadId", id);
    xml_close(out, "InitiateMultipartUploadResult");
    return S3_OK;
}

s3_code part_begin(request *r)
{
    object upload;
    CHECK(take_part_number(r, &(uint64_t){0}));
    CHECK(require_upload(r, &upload));
    checksum_kind wanted = metadata_checksum(upload.facts.metadata).sum.kind;
    hasher *sum = &r->payload.sum.hasher;
    if (wanted != CHECKSUM_NONE && sum->kind != CHECKSUM_NONE && sum->kind != wanted) {
        return refuse(
            r, S3_InvalidRequest,
            "Checksum Type mismatch occurred, expected checksum Type: %s, actual checksum "
            "Type: %s",
            checksum_kinds[wanted].name, checksum_kinds[sum->kind].name);
    }
    if (wanted != CHECKSUM_NONE) {
        hasher_start(sum, wanted);
    }
    return S3_OK;
}

s3_code put_part(request *r)
{
    CHECK(store_part(r));
    etag tag = payload_etag(&r->payload);
    reply_header_etag(r, &tag);
    reply_header_checksum(r, &(object_checksum){r->payload.sum.result, false}, 0);
    return S3_OK;
}

s3_code abort_upload(request *r)
{
    object upload;
    CHECK(require_upload(r, &upload));
    r->reply.status = 204;
    return end_upload(r, 0);
}
