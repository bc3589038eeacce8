#include "server/ops/unset.h"

#include "server/http/reply.h"
#include "server/ops/rows.h"

/* The answer is either an error or a document. */
static const struct {
    const char *selector;
    s3_code code;
    const char *root;
    const char *contents;
} answers[] = {
    {"encryption", S3_ServerSideEncryptionConfigurationNotFoundError},
    {"object-lock", S3_ObjectLockConfigurationNotFoundError},
    {"ownershipControls", S3_OwnershipControlsNotFoundError},
    {"publicAccessBlock", S3_NoSuchPublicAccessBlockConfiguration},
    {"replication", S3_ReplicationConfigurationNotFoundError},
    {"website", S3_NoSuchWebsiteConfiguration},
    {"accelerate", S3_OK, "AccelerateConfiguration", ""},
    {"logging", S3_OK, "BucketLoggingStatus", ""},
    {"notification", S3_OK, "NotificationConfiguration", ""},
    {"requestPayment", S3_OK, "RequestPaymentConfiguration", "<Payer>BucketOwner</Payer>"},
};

s3_code get_unset(request *r)
{
    bucket_info bucket;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    for (size_t i = 0; i < COUNT_OF(answers); i++) {
        if (strcmp(answers[i].selector, r->operation->selector) != 0) {
            continue;
        }
        CHECK(answers[i].code);
        buffer_add_text(reply_document(r, answers[i].root), answers[i].contents);
        xml_close(&r->reply.body, answers[i].root);
        return S3_OK;
    }
    return S3_NotImplemented;
}

s3_code delete_unset(request *r)
{
    bucket_info bucket;
    r->reply.status = 204;
    return find_bucket(r, r->name.bucket, &bucket);
}
