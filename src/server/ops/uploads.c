#include "server/ops/uploads.h"

#include "base/text.h"
#include "server/http/payload.h"
#include "server/http/reply.h"
#include "server/ops/put.h"

s3_code take_part_number(request *r, uint64_t *number)
{
    if (!text_number(request_parameter(r, "partNumber"), number) || *number < 1 ||
        *number > PARTS_MAX) {
        return refuse(r, S3_InvalidArgument,
                      "Part number must be an integer between 1 and %d, inclusive", PARTS_MAX);
    }
    return S3_OK;
}

static s3_code find_upload_key(request *r, char key[SYSTEM_KEY_BYTES])
{
    bucket_info bucket;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    upload_key(key, &bucket, request_parameter(r, "uploadId"));
    return S3_OK;
}

s3_code find_upload(request *r, object *upload, bool *found)
{
    char key[SYSTEM_KEY_BYTES];
    CHECK(find_upload_key(r, key));
    *found = hex_decode(request_parameter(r, "uploadId"), (uint8_t[UPLOAD_ID_DIGITS / 2]){0},
                        UPLOAD_ID_DIGITS / 2);
    if (*found) {
        CHECK(find_system_row(r, slice_of(key), upload, found));
    }
    upload->key = r->name.key;
    /* A right to one key must not reach another's upload. */
    *found = *found && slice_equal(metadata_value(upload->facts.metadata, ENTRY_KEY), r->name.key);
    return S3_OK;
}

s3_code fail_no_upload(request *r)
{
    xml_text(&r->reply.details, "UploadId", request_parameter(r, "uploadId"));
    return S3_NoSuchUpload;
}

s3_code require_upload(request *r, object *upload)
{
    bool found = false;
    CHECK(find_upload(r, upload, &found));
    return found ? S3_OK : (fail_no_upload(r), S3_NoSuchUpload);
}

s3_code store_part(request *r)
{
    object row;
    uint64_t number = 0;
    bool found = false;
    slice extents;
    char text[SYSTEM_KEY_BYTES];
    CHECK(take_part_number(r, &number));
    CHECK(require_upload(r, &row));
    slice key = part_key(text, request_parameter(r, "uploadId"), number);
    CHECK(find_system_row(r, key, &row, &found));
    if (found) {
        count_dead(r, &row);
    }
    metadata_add_checksum(&r->metadata, &(object_checksum){r->payload.sum.result, false});
    if (r->metadata.failed) {
        return S3_SlowDown;
    }
    CHECK(payload_place(r, &extents));
    etag tag = payload_etag(&r->payload);
    return put_system_row(r, key, extents, &tag, buffer_slice(&r->metadata));
}

s3_code end_upload(request *r, uint64_t kept_bytes)
{
    char key[SYSTEM_KEY_BYTES];
    uint64_t bytes = 0;
    CHECK(find_upload_key(r, key));
    STORE(transaction_delete_upload(r->context->transaction, slice_of(key), &bytes, &r->error));
    r->service->dead_bytes += bytes - kept_bytes;
    return S3_OK;
}
