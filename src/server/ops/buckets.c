#include "server/ops/buckets.h"

#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/acl.h"
#include "server/ops/rows.h"

#include <arpa/inet.h>
#include <ctype.h>

#define DEFAULT_REGION "us-east-1"
#define REGION_MAX_BYTES 63
#define BUCKETS_PER_PAGE 10000

static s3_code find_region(request *r, const bucket_info *bucket, slice *region)
{
    slice settings;
    CHECK(bucket_settings(r, bucket, &settings));
    *region = metadata_value(settings, ENTRY_LOCATION);
    *region = region->data ? *region : slice_of(DEFAULT_REGION);
    return S3_OK;
}

s3_code list_buckets(request *r)
{
    catalog *c = NULL;
    uint64_t most = BUCKETS_PER_PAGE;
    slice prefix = request_parameter(r, "prefix");
    slice after = request_parameter(r, "continuation-token");
    slice wanted = request_parameter(r, "bucket-region");
    CHECK(request_number(r, request_parameter(r, "max-buckets"), "max-buckets", &most));
    CHECK(request_catalog(r, &c));
    STORE(catalog_buckets(c, &r->items, &r->error));

    buffer *out = reply_document(r, "ListAllMyBucketsResult");
    xml_owner(out, "Owner");
    xml_open(out, "Buckets");
    const char *last = "";
    uint64_t count = 0;
    for (size_t i = 0; count <= most && i < BUFFER_COUNT(r->items, bucket_info); i++) {
        const bucket_info *bucket = &BUFFER_ITEMS(r->items, bucket_info)[i];
        slice name = slice_of(bucket->name);
        slice region;
        CHECK(find_region(r, bucket, &region));
        if (bucket_name_is_valid(name) && key_knows(r->key, name) &&
            slice_compare(name, after) > 0 && slice_starts_with(name, prefix) &&
            (!wanted.size || slice_equal(region, wanted)) && count++ < most) {
            xml_open(out, "Bucket");
            xml_text(out, "Name", name);
            xml_time(out, "CreationDate", bucket->created_ns);
            xml_text(out, "BucketRegion", region);
            xml_close(out, "Bucket");
            last = bucket->name;
        }
    }
    xml_close(out, "Buckets");
    if (count > most && most > 0) {
        xml_word(out, "ContinuationToken", last);
    }
    if (prefix.data) {
        xml_text(out, "Prefix", prefix);
    }
    xml_close(out, "ListAllMyBucketsResult");
    return S3_OK;
}

/* AWS's rules, so that the name also works in a host's name. The store's own are looser. */
static bool is_s3_bucket_name(slice name)
{
    char text[BUCKET_MAX_BYTES + 1] = "";
    if (!bucket_name_is_valid(name) || name.size < 3) {
        return false;
    }
    memcpy(text, name.data, name.size);
    return isalnum((uint8_t)text[name.size - 1]) && !strchr(text, '_') && !strstr(text, "..") &&
           !strstr(text, ".-") && !strstr(text, "-.") &&
           inet_pton(AF_INET, text, &(struct in_addr){0}) != 1;
}

static bool take_location(void *context, slice path, slice text)
{
    request *r = context;
    if (!slice_is(path, "LocationConstraint")) {
        r->code = refuse(r, S3_NotImplemented,
                         "This server does not implement %.*s in a "
                         "bucket's configuration",
                         SLICE_ARG(path));
    } else if (text.size > REGION_MAX_BYTES || !is_header_value(text)) {
        r->code = S3_InvalidLocationConstraint;
    } else if (text.size > 0 && !slice_is(text, DEFAULT_REGION)) {
        metadata_add(&r->metadata, ENTRY_LOCATION, slice_of(""), text);
    }
    return r->code == S3_OK;
}

static s3_code add_bucket(request *r)
{
    bucket_info bucket;
    slice settings = buffer_slice(&r->metadata);
    bool may_write = key_allows(r->key, RIGHT_WRITE, r->name, false);
    if (metadata_value(settings, ENTRY_ACL).data &&
        !(may_write && key_allows(r->key, RIGHT_READ, r->name, false))) {
        return S3_AccessDenied;
    }
    buffer_printf(reply_header_begin(r, slice_of("Location")), "/%.*s", SLICE_ARG(r->name.bucket));
    reply_header_end(r);
    s3_code code = find_bucket(r, r->name.bucket, &bucket);
    /* Clients create the bucket before each upload, and take either of AWS's answers for a yes. */
    if (code == S3_OK && key_knows(r->key, r->name.bucket)) {
        return settings.size > 0 ? S3_BucketAlreadyOwnedByYou : S3_OK;
    }
    CHECK(code == S3_NoSuchBucket ? S3_OK : code);
    if (!may_write) {
        return S3_AccessDenied;
    }
    if (!is_s3_bucket_name(r->name.bucket)) {
        return S3_InvalidBucketName;
    }
    STORE(transaction_add_bucket(r->context->transaction, r->name.bucket, &bucket, &r->error));
    return replace_entries(r, ~0U);
}

s3_code create_bucket(request *r)
{
    slice document = buffer_slice(&r->payload.data);
    r->code = S3_OK;
    if (document.size > 0 && !xml_parse(document, "CreateBucketConfiguration", take_location, r)) {
        return r->code == S3_OK ? S3_MalformedXML : r->code;
    }
    CHECK(metadata_take_acl(r));
    return r->metadata.failed ? S3_SlowDown : request_then(r, ON_COMMITTER, add_bucket);
}

s3_code head_bucket(request *r)
{
    bucket_info bucket;
    slice region;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(find_region(r, &bucket, &region));
    reply_header(r, "x-amz-bucket-region", region);
    return S3_OK;
}

s3_code get_location(request *r)
{
    bucket_info bucket;
    slice region;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(find_region(r, &bucket, &region));
    buffer *out = reply_document(r, "LocationConstraint");
    xml_escape(out, slice_is(region, DEFAULT_REGION) ? slice_of("") : region);
    xml_close(out, "LocationConstraint");
    return S3_OK;
}

s3_code delete_bucket(request *r)
{
    bucket_info bucket;
    bool dropped = false;
    uint64_t part_bytes = 0;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    STORE(transaction_drop_bucket(r->context->transaction, r->name.bucket, &dropped, &part_bytes,
                                  &r->error));
    if (!dropped) {
        xml_text(&r->reply.details, "BucketName", r->name.bucket);
        return refuse(r, S3_BucketNotEmpty,
                      "The bucket you tried to delete is not empty. Its versions, delete markers "
                      "and snapshots count too.");
    }
    r->service->dead_bytes += part_bytes;
    r->reply.status = 204;
    return S3_OK;
}
