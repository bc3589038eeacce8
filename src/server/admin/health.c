#include "server/admin/health.h"

#include "server/admin/metrics.h"
#include "server/http/authenticate.h"
#include "server/http/reply.h"
#include "server/ops/get.h"

bool is_minio_health(const request *r)
{
    return slice_is(r->name.bucket, "minio") && !r->bucket_in_host &&
           xml_code_is_among(r->name.key,
                             "health/live health/ready health/cluster health/cluster/read") &&
           !request_is_signed(r);
}

s3_code get_minio_health(request *r)
{
    s3_code code = get_object(r);
    if (code != S3_NoSuchBucket && code != S3_NoSuchKey && code != S3_AccessDenied) {
        return code;
    }
    reply_clear(&r->reply);
    return get_health(r);
}
