#include "server/ops/acl.h"

#include "server/http/reply.h"
#include "server/ops/rows.h"

#define GRANTEE "<Grant><Grantee xmlns:xsi=\"http://www.w3.org/2001/XMLSchema-instance\" xsi:type="

static s3_code take_for_object(request *r, slice acl)
{
    /* One account owns everything, so these ask for what is so anyway. */
    if (slice_is(acl, "bucket-owner-full-control") || slice_is(acl, "bucket-owner-read")) {
        return S3_OK;
    }
    if (slice_is(acl, "private")) {
        metadata_add(&r->metadata, ENTRY_ACL, slice_of(""), acl);
        return S3_OK;
    }
    bucket_info bucket;
    bool is_public = false;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(bucket_is_public(r, &bucket, &is_public));
    if (!is_public) {
        CHECK(bucket_policy_allows(r, &bucket, PUBLIC_READ, r->name, &is_public));
    }
    return is_public && slice_is(acl, "public-read")
               ? S3_OK
               : refuse(r, S3_NotImplemented,
                        "An object's ACL can be private, or public-read where its bucket or a "
                        "policy is");
}

s3_code metadata_take_acl(request *r)
{
    slice acl = request_header(r, "x-amz-acl");
    if (acl.size == 0) {
        return S3_OK;
    }
    if (r->name.key.size > 0) {
        return take_for_object(r, acl);
    }
    if (slice_is(acl, "public-read")) {
        metadata_add(&r->metadata, ENTRY_ACL, slice_of(""), acl);
    } else if (!slice_is(acl, "private") && !slice_is(acl, "bucket-owner-full-control")) {
        return refuse(r, S3_NotImplemented, "A bucket's ACL can be private or public-read");
    }
    return S3_OK;
}

static s3_code replace_acl(request *r)
{
    return replace_entries(r, ENTRIES(ENTRY_ACL));
}

s3_code put_acl(request *r)
{
    if (r->payload.data.size > 0 || request_header(r, "x-amz-acl").size == 0) {
        return refuse(r, S3_NotImplemented,
                      "This server has no grants. Use the canned ACLs private and public-read, or "
                      "`tensorwell keys`.");
    }
    CHECK(metadata_take_acl(r));
    return commit_one(r, replace_acl);
}

s3_code get_acl(request *r)
{
    bucket_info bucket;
    bool is_public = false;
    slice metadata;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(bucket_is_public(r, &bucket, &is_public));
    CHECK(find_metadata(r, &metadata));
    buffer *out = reply_document(r, "AccessControlPolicy");
    xml_owner(out, "Owner");
    xml_open(out, "AccessControlList");
    buffer_add_text(out, GRANTEE "\"CanonicalUser\"><ID>" OWNER "</ID><DisplayName>" OWNER
                                 "</DisplayName></Grantee><Permission>FULL_CONTROL</Permission>"
                                 "</Grant>");
    if (is_public && !slice_is(metadata_value(metadata, ENTRY_ACL), "private")) {
        buffer_add_text(out,
                        GRANTEE "\"Group\"><URI>http://acs.amazonaws.com/groups/global/AllUsers"
                                "</URI></Grantee><Permission>READ</Permission></Grant>");
    }
    xml_close(out, "AccessControlList");
    xml_close(out, "AccessControlPolicy");
    return S3_OK;
}
