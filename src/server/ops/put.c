#include "server/ops/put.h"

#include "server/http/payload.h"
#include "server/http/reply.h"
#include "server/ops/acl.h"
#include "server/ops/tagging.h"

s3_code metadata_take_all(request *r)
{
    buffer_clear(&r->metadata);
    CHECK(metadata_take_headers(r));
    CHECK(metadata_take_tags(r));
    return metadata_take_acl(r);
}

s3_code put_begin(request *r)
{
    CHECK(metadata_take_all(r));
    /* The commit decides, but a client that waits for "100 Continue" can be spared its body. */
    if (request_header(r, "expect").data &&
        (request_header(r, "if-match").data || request_header(r, "if-none-match").data)) {
        bucket_info bucket;
        CHECK(find_bucket(r, r->name.bucket, &bucket));
        CHECK(check_replace(r, &bucket));
    }
    return S3_OK;
}

etag payload_etag(const payload *p)
{
    etag tag = {0};
    memcpy(tag.digest, p->md5.result.bytes, DIGEST_BYTES);
    return tag;
}

s3_code store_payload(request *r, object_facts *facts)
{
    bucket_info bucket;
    slice extents;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(check_replace(r, &bucket));
    CHECK(payload_place(r, &extents));
    metadata_add_checksum(&r->metadata, &(object_checksum){r->payload.sum.result, false});
    *facts = (object_facts){.etag = payload_etag(&r->payload)};
    return store_object(r, extents, facts);
}

s3_code put_object(request *r)
{
    object_facts facts;
    CHECK(store_payload(r, &facts));
    reply_header_etag(r, &facts.etag);
    object_checksum c = {r->payload.sum.result, false};
    if (c.sum.kind != CHECKSUM_NONE) {
        reply_header_checksum(r, &c, 0);
        reply_header_word(r, "x-amz-checksum-type", checksum_type(&c));
    }
    return S3_OK;
}
