#include "server/ops/policy.h"

#include "server/http/reply.h"
#include "server/ops/rows.h"

static s3_code replace_policy(request *r)
{
    r->reply.status = 204;
    return replace_entries(r, ENTRIES(ENTRY_POLICY) | ENTRIES(ENTRY_PUBLIC));
}

s3_code put_policy(request *r)
{
    tw_error why;
    buffer_clear(&r->metadata);
    tw_status status =
        policy_translate(buffer_slice(&r->payload.data), r->name.bucket, &r->metadata, &why);
    if (status != TW_OK) {
        return refuse(r, status == TW_UNSUPPORTED ? S3_NotImplemented : S3_MalformedPolicy,
                      "The policy is refused: %s. A policy here can only let anybody read or "
                      "list; `tensorwell keys` gives other rights.",
                      why.message);
    }
    return commit_one(r, replace_policy);
}

s3_code delete_policy(request *r)
{
    return commit_one(r, replace_policy);
}

s3_code get_policy(request *r)
{
    slice settings;
    CHECK(find_metadata(r, &settings));
    slice text = metadata_value(settings, ENTRY_POLICY);
    if (!text.data) {
        xml_text(&r->reply.details, "BucketName", r->name.bucket);
        return S3_NoSuchBucketPolicy;
    }
    reply_header_word(r, "Content-Type", "application/json");
    buffer_add(&r->reply.body, text);
    return S3_OK;
}

s3_code get_policy_status(request *r)
{
    slice settings;
    CHECK(find_metadata(r, &settings));
    buffer *out = reply_document(r, "PolicyStatus");
    xml_flag(out, "IsPublic",
             metadata_value(settings, ENTRY_PUBLIC).data ||
                 metadata_value(settings, ENTRY_ACL).data);
    xml_close(out, "PolicyStatus");
    return S3_OK;
}
