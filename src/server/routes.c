#include "server/routes.h"

#include "base/text.h"
#include "s3/protocol/window.h"
#include "server/admin/console.h"
#include "server/admin/health.h"
#include "server/admin/metrics.h"
#include "server/http/form.h"
#include "server/http/payload.h"
#include "server/http/reply.h"
#include "server/ops/acl.h"
#include "server/ops/attributes.h"
#include "server/ops/batch.h"
#include "server/ops/buckets.h"
#include "server/ops/complete.h"
#include "server/ops/copy.h"
#include "server/ops/cors.h"
#include "server/ops/delete.h"
#include "server/ops/get.h"
#include "server/ops/lifecycle.h"
#include "server/ops/list.h"
#include "server/ops/list_uploads.h"
#include "server/ops/multipart.h"
#include "server/ops/policy.h"
#include "server/ops/post.h"
#include "server/ops/put.h"
#include "server/ops/rows.h"
#include "server/ops/tagging.h"
#include "server/ops/unset.h"
#include "server/ops/versioning.h"
#include "server/rdma/requests.h"

#include <strings.h>

enum {
    PREFLIGHT,
    MINIO_HEALTH,
    FIRST_OWN_ROUTE
};

/* The first that fits is taken. The selector of one of the server's own routes is its path. */
const operation operations[] = {
    [PREFLIGHT] = {"Preflight", "OPTIONS", NULL, AT_BUCKET, NEED_NOTHING, answer_preflight,
                   .place = ON_LOOP, .only_reads = true},
    [MINIO_HEALTH] = {"MinioHealth", "GET", NULL, AT_OBJECT, NEED_NOTHING, get_minio_health,
                      .place = ON_LOOP},
    {"Health", "GET", "_health", AT_OWN_ROUTE, NEED_NOTHING, get_health, .place = ON_LOOP},
    {"Metrics", "GET", "_metrics", AT_OWN_ROUTE, NEED_NOTHING, get_metrics, .place = ON_READER},
    {"Console", "GET", "_console", AT_OWN_ROUTE, NEED_NOTHING, get_console, .place = ON_READER},
    {"ConsoleOverview", "GET", "_console/overview", AT_OWN_ROUTE, NEED_KEY, get_console_overview,
     .place = ON_READER},
    {"ConsoleActivity", "GET", "_console/activity", AT_OWN_ROUTE, NEED_KEY, get_console_activity,
     .place = ON_LOOP},
    {"ListBuckets", "GET", NULL, AT_SERVICE, NEED_KEY, list_buckets, .place = ON_READER},

    {"GetObjectAttributes", "GET", "attributes", AT_OBJECT, NEED_READ_PUBLIC, get_attributes,
     .place = ON_READER},
    {"GetObjectTagging", "GET", "tagging", AT_OBJECT, NEED_READ, get_tagging, .place = ON_READER},
    {"GetObjectAcl", "GET", "acl", AT_OBJECT, NEED_READ, get_acl, .place = ON_READER},
    {"ListParts", "GET", "uploadId", AT_OBJECT, NEED_WRITE, list_parts, .place = ON_READER},
    {"GetObject", "GET", NULL, AT_OBJECT, NEED_READ_PUBLIC, get_object, .place = ON_LOOP},
    {"HeadObject", "HEAD", NULL, AT_OBJECT, NEED_READ_PUBLIC, get_object, .place = ON_LOOP},
    {"PutObjectTagging", "PUT", "tagging", AT_OBJECT, NEED_WRITE, put_tagging, ON_WRITER,
     BODY_DOCUMENT, .parameter = "versionId"},
    {"PutObjectAcl", "PUT", "acl", AT_OBJECT, NEED_BOTH, put_acl, ON_WRITER, BODY_DOCUMENT,
     .parameter = "versionId"},
    {"UploadPartCopy", "PUT", "uploadId", AT_OBJECT, NEED_WRITE, copy_part, ON_WRITER, BODY_NONE,
     part_begin, "partNumber", .copies = true},
    {"UploadPart", "PUT", "uploadId", AT_OBJECT, NEED_WRITE, put_part, ON_COMMITTER, BODY_OBJECT,
     part_begin, .parameter = "partNumber"},
    {"CopyObject", "PUT", NULL, AT_OBJECT, NEED_WRITE, copy_object, ON_WRITER, .copies = true},
    {"PutObject", "PUT", NULL, AT_OBJECT, NEED_WRITE, put_object, ON_COMMITTER, BODY_OBJECT,
     .begin = put_begin},
    {"CreateMultipartUpload", "POST", "uploads", AT_OBJECT, NEED_WRITE, create_upload,
     .place = ON_COMMITTER},
    {"CompleteMultipartUpload", "POST", "uploadId", AT_OBJECT, NEED_WRITE, complete_upload,
     ON_WRITER, .body = BODY_PARTS},
    {"DeleteObjectTagging", "DELETE", "tagging", AT_OBJECT, NEED_WRITE, delete_tagging, ON_LOOP,
     .parameter = "versionId"},
    {"AbortMultipartUpload", "DELETE", "uploadId", AT_OBJECT, NEED_WRITE, abort_upload,
     .place = ON_COMMITTER},
    {"DeleteObject", "DELETE", NULL, AT_OBJECT, NEED_WRITE, delete_object, ON_COMMITTER,
     .parameter = "versionId"},

    {"GetBucketLocation", "GET", "location", AT_BUCKET, NEED_ANY_RIGHT_PUBLIC, get_location,
     .place = ON_LOOP},
    {"GetBucketVersioning", "GET", "versioning", AT_BUCKET, NEED_ANY_RIGHT, get_versioning,
     .place = ON_LOOP},
    {"PutBucketVersioning", "PUT", "versioning", AT_BUCKET, NEED_BOTH, put_versioning, ON_WRITER,
     .body = BODY_DOCUMENT},
    {"GetBucketLifecycleConfiguration", "GET", "lifecycle", AT_BUCKET, NEED_READ, get_lifecycle,
     .place = ON_READER},
    {"PutBucketLifecycleConfiguration", "PUT", "lifecycle", AT_BUCKET, NEED_BOTH, put_lifecycle,
     ON_WRITER, .body = BODY_DOCUMENT},
    {"DeleteBucketLifecycle", "DELETE", "lifecycle", AT_BUCKET, NEED_BOTH, delete_lifecycle,
     .place = ON_COMMITTER},
    {"GetBucketTagging", "GET", "tagging", AT_BUCKET, NEED_READ, get_tagging, .place = ON_READER},
    {"GetBucketAcl", "GET", "acl", AT_BUCKET, NEED_READ, get_acl, .place = ON_READER},
    {"GetBucketCors", "GET", "cors", AT_BUCKET, NEED_READ, get_cors, .place = ON_READER},
    {"PutBucketCors", "PUT", "cors", AT_BUCKET, NEED_BOTH, put_cors, ON_WRITER,
     .body = BODY_DOCUMENT},
    {"DeleteBucketCors", "DELETE", "cors", AT_BUCKET, NEED_BOTH, delete_cors, .place = ON_LOOP},
    {"GetBucketPolicy", "GET", "policy", AT_BUCKET, NEED_READ, get_policy, .place = ON_READER},
    {"PutBucketPolicy", "PUT", "policy", AT_BUCKET, NEED_BOTH, put_policy, ON_WRITER,
     .body = BODY_DOCUMENT},
    {"DeleteBucketPolicy", "DELETE", "policy", AT_BUCKET, NEED_BOTH, delete_policy,
     .place = ON_LOOP},
    {"GetBucketPolicyStatus", "GET", "policyStatus", AT_BUCKET, NEED_READ, get_policy_status,
     .place = ON_READER},
    {"GetBucketEncryption", "GET", "encryption", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"DeleteBucketEncryption", "DELETE", "encryption", AT_BUCKET, NEED_WRITE, delete_unset,
     .place = ON_READER},
    {"GetObjectLockConfiguration", "GET", "object-lock", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"GetBucketOwnershipControls", "GET", "ownershipControls", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"DeleteBucketOwnershipControls", "DELETE", "ownershipControls", AT_BUCKET, NEED_WRITE,
     delete_unset, .place = ON_READER},
    {"GetPublicAccessBlock", "GET", "publicAccessBlock", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"DeletePublicAccessBlock", "DELETE", "publicAccessBlock", AT_BUCKET, NEED_WRITE, delete_unset,
     .place = ON_READER},
    {"GetBucketReplication", "GET", "replication", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"DeleteBucketReplication", "DELETE", "replication", AT_BUCKET, NEED_WRITE, delete_unset,
     .place = ON_READER},
    {"GetBucketWebsite", "GET", "website", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"DeleteBucketWebsite", "DELETE", "website", AT_BUCKET, NEED_WRITE, delete_unset,
     .place = ON_READER},
    {"GetBucketAccelerateConfiguration", "GET", "accelerate", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"GetBucketLogging", "GET", "logging", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"GetBucketNotificationConfiguration", "GET", "notification", AT_BUCKET, NEED_ANY_RIGHT,
     get_unset, .place = ON_READER},
    {"GetBucketRequestPayment", "GET", "requestPayment", AT_BUCKET, NEED_ANY_RIGHT, get_unset,
     .place = ON_READER},
    {"ListMultipartUploads", "GET", "uploads", AT_BUCKET, NEED_LIST_UPLOADS, list_uploads,
     .place = ON_READER},
    {"ListObjectVersions", "GET", "versions", AT_BUCKET, NEED_LIST, list_versions,
     .place = ON_READER},
    {"ListObjectsV2", "GET", "list-type", AT_BUCKET, NEED_LIST, list_objects, .place = ON_READER},
    {"ListObjects", "GET", NULL, AT_BUCKET, NEED_LIST, list_objects, .place = ON_READER},
    {"HeadBucket", "HEAD", NULL, AT_BUCKET, NEED_ANY_RIGHT_PUBLIC, head_bucket, .place = ON_LOOP},
    {"PutBucketTagging", "PUT", "tagging", AT_BUCKET, NEED_WRITE, put_tagging, ON_WRITER,
     .body = BODY_DOCUMENT},
    {"PutBucketAcl", "PUT", "acl", AT_BUCKET, NEED_BOTH, put_acl, ON_WRITER, .body = BODY_DOCUMENT},
    {"CreateBucket", "PUT", NULL, AT_BUCKET, NEED_KEY, create_bucket, ON_WRITER,
     .body = BODY_DOCUMENT},
    {"DeleteObjects", "POST", "delete", AT_BUCKET, NEED_ANY_RIGHT, delete_objects, ON_WRITER,
     .body = BODY_DOCUMENT},
    {"BatchRead", "POST", "batch", AT_BUCKET, NEED_ANY_RIGHT_PUBLIC, read_batch, ON_READER,
     BODY_DOCUMENT, .only_reads = true, .sends_by_rdma = true},
    {"ConnectRdma", "POST", RDMA_PARAMETER, AT_BUCKET, NEED_ANY_RIGHT, connect_rdma, ON_LOOP,
     .only_reads = true},
    {"PostObject", "POST", NULL, AT_BUCKET, NEED_WRITE, post_object, ON_COMMITTER, BODY_OBJECT,
     put_begin, .by_form = true},
    {"DeleteBucketTagging", "DELETE", "tagging", AT_BUCKET, NEED_WRITE, delete_tagging,
     .place = ON_LOOP},
    {"DeleteBucket", "DELETE", NULL, AT_BUCKET, NEED_WRITE, delete_bucket, .place = ON_COMMITTER},
};

const size_t operation_count = COUNT_OF(operations);
_Static_assert(COUNT_OF(operations) < METRICS_OPERATIONS, "each has its counters");

/* Parameters that make a read another operation. A read ignores any others, as AWS does. */
static const char subresources[] =
    "abac accelerate acl analytics attributes batch cors delete encryption intelligent-tiering "
    "inventory legal-hold lifecycle location logging metadataConfiguration metadataTable metrics "
    "notification object-lock ownershipControls policy policyStatus publicAccessBlock replication "
    "requestPayment restore retention select session tagging torrent uploadId uploads versioning "
    "versions website ";

/* Headers that ask for what this server lacks, unless they have the value that asks for nothing. */
static const struct {
    slice prefix;
    const char *harmless;
} lacking[] = {
    {SLICE("x-amz-server-side-encryption"), NULL},
    {SLICE("x-amz-copy-source-server-side-encryption"), NULL},
    {SLICE("x-amz-object-lock-"), NULL},
    {SLICE("x-amz-bucket-object-lock-enabled"), "false"},
    {SLICE("x-amz-grant-"), NULL},
    {SLICE("x-amz-object-ownership"), "BucketOwnerEnforced"},
    {SLICE("x-amz-website-redirect-location"), NULL},
    {SLICE("x-amz-write-offset-bytes"), NULL},
    {SLICE("x-amz-if-match-initiated-time"), NULL},
    {SLICE("x-amz-rename-source"), NULL},
};

static bool is_listed(const char *list, slice word)
{
    for (slice rest = slice_of(list); rest.size > 0;) {
        if (slice_equal(text_cut(&rest, ' '), word)) {
            return true;
        }
    }
    return false;
}

static bool is_read(const request *r)
{
    return slice_is(r->method, "GET") || request_is_head(r);
}

static const operation *find_own_route(const request *r)
{
    for (const operation *o = &operations[FIRST_OWN_ROUTE]; o->level == AT_OWN_ROUTE; o++) {
        slice key = slice_of(o->selector);
        if (slice_equal(text_cut(&key, '/'), r->name.bucket) && slice_equal(key, r->name.key)) {
            return o;
        }
    }
    return NULL;
}

const operation *route_find(const request *r)
{
    level at = r->name.key.size ? AT_OBJECT : r->name.bucket.size ? AT_BUCKET : AT_SERVICE;
    bool reads = is_read(r);
    /* No bucket's name starts with '_'. */
    if (at != AT_SERVICE && reads && r->name.bucket.data[0] == '_') {
        const operation *own = find_own_route(r);
        if (own || at == AT_BUCKET) {
            return own;
        }
    }
    if (slice_is(r->method, "OPTIONS")) {
        return &operations[PREFLIGHT];
    }
    if (reads && is_minio_health(r)) {
        return &operations[MINIO_HEALTH];
    }
    for (const operation *o = operations; o < operations + operation_count; o++) {
        if (o->level == at && o->need != NEED_NOTHING && strcmp(r->method.data, o->method) == 0 &&
            (!o->selector || request_parameter(r, o->selector).data) &&
            (!o->copies || request_header(r, "x-amz-copy-source").data)) {
            return o;
        }
    }
    return NULL;
}

static bool takes_rdma(const request *r)
{
    const operation *o = r->operation;
    return r->service->rdma && ((o->body == BODY_OBJECT && !o->by_form) || o->sends_by_rdma);
}

/* Version 2 moves these headers into a presigned address. */
static bool is_signature_parameter(const request *r, slice name)
{
    return is_listed("AWSAccessKeyId Signature Expires content-type content-md5 ", name) &&
           request_parameter(r, "AWSAccessKeyId").data;
}

/* A change refuses all that it does not know: PUT ?something must never replace the object. */
static s3_code check_parameters(request *r)
{
    const operation *o = r->operation;
    bool reads = is_read(r);
    for (const field *f = r->query; f < r->query + r->query_count; f++) {
        if ((f->name.size >= 2 && strncasecmp(f->name.data, "x-", 2) == 0) ||
            is_signature_parameter(r, f->name) ||
            (o && o->selector && slice_is(f->name, o->selector)) ||
            (o && takes_rdma(r) && slice_is(f->name, RDMA_PARAMETER))) {
            continue;
        }
        if (reads || !o ? is_listed(subresources, f->name)
                        : !o->parameter || !slice_is(f->name, o->parameter)) {
            r->operation = NULL;
            return refuse(r, S3_NotImplemented, "This server does not implement %.*s ?%.*s",
                          SLICE_ARG(r->method), SLICE_ARG(f->name));
        }
        if (slice_is(f->name, "versionId")) {
            CHECK(check_version_id(r, f->value));
        }
    }
    return S3_OK;
}

static bool is_lacking(const field *header)
{
    for (size_t i = 0; i < COUNT_OF(lacking); i++) {
        if (slice_starts_with(header->name, lacking[i].prefix)) {
            return !lacking[i].harmless || !text_matches(header->value, lacking[i].harmless);
        }
    }
    slice rest = header->name;
    if (slice_is(rest, "x-amz-checksum-algorithm") ||
        slice_is(rest, "x-amz-sdk-checksum-algorithm")) {
        return checksum_kind_of(header->value, "") == CHECKSUM_NONE;
    }
    return text_skip(&rest, CHECKSUM_HEADER_PREFIX) && !is_listed("mode type ", rest) &&
           checksum_kind_of(rest, "") == CHECKSUM_NONE;
}

bool route_only_reads(const request *r)
{
    return is_read(r) || r->operation->only_reads;
}

s3_code route_check(request *r)
{
    /* Its query is that of the request that it asks about. */
    if (r->operation == &operations[PREFLIGHT]) {
        return S3_OK;
    }
    CHECK(check_parameters(r));
    if (!r->operation) {
        return S3_MethodNotAllowed;
    }
    for (const field *f = r->headers; f < r->headers + r->header_count; f++) {
        if (!slice_starts_with(f->name, slice_of("x-amz-"))) {
            continue;
        }
        if (is_lacking(f)) {
            xml_text(&r->reply.details, "Header", text_is_utf8(f->name) ? f->name : slice_of(""));
            return refuse(r, S3_NotImplemented, "%s: %.*s", s3_errors[S3_NotImplemented].message,
                          SLICE_ARG(f->name));
        }
        if ((slice_is(f->name, "x-amz-expected-bucket-owner") ||
             slice_is(f->name, "x-amz-source-expected-bucket-owner")) &&
            !slice_is(f->value, OWNER)) {
            return S3_AccessDenied;
        }
    }
    if (!route_only_reads(r) && snapshot_of_bucket(r->name.bucket).data &&
        bucket_or_snapshot_is_valid(r->name.bucket)) {
        return refuse(r, S3_AccessDenied, "This names a snapshot, which can only be read");
    }
    return !route_only_reads(r) && !r->service->store->writable
               ? refuse(r, S3_AccessDenied,
                        store_is_remote(r->service->store)
                            ? "This node may only read the store"
                            : "The store is on a read-only file system")
               : S3_OK;
}

static bool is_allowed(const request *r)
{
    url name = r->name;
    need wanted = r->operation->need;
    switch (wanted) {
    case NEED_ANY_RIGHT:
    case NEED_ANY_RIGHT_PUBLIC:
        return key_knows(r->key, name.bucket);
    case NEED_LIST:
    case NEED_LIST_UPLOADS:
        name.key = request_parameter(r, "prefix");
        return key_allows(r->key, wanted == NEED_LIST ? RIGHT_READ : RIGHT_WRITE, name, true);
    default:
        return (wanted == NEED_WRITE || key_allows(r->key, RIGHT_READ, name, false)) &&
               ((wanted != NEED_WRITE && wanted != NEED_BOTH) ||
                key_allows(r->key, RIGHT_WRITE, name, false));
    }
}

static s3_code is_public(request *r, const bucket_info *bucket, bool *allowed)
{
    need wanted = r->operation->need;
    url name = {r->name.bucket, wanted == NEED_LIST ? request_parameter(r, "prefix") : r->name.key};
    public_action action = wanted == NEED_LIST          ? PUBLIC_LIST
                           : wanted == NEED_READ_PUBLIC ? PUBLIC_READ
                                                        : PUBLIC_LOCATE;
    CHECK(bucket_policy_allows(r, bucket, action, name, allowed));
    return *allowed ? S3_OK : bucket_is_public(r, bucket, allowed);
}

s3_code route_admit(request *r)
{
    const operation *o = r->operation;
    if (o->need == NEED_NOTHING || o->need == NEED_KEY) {
        return o->need == NEED_NOTHING || r->key ? S3_OK : S3_AccessDenied;
    }
    bucket_info bucket;
    bool allowed = is_allowed(r);
    /* A body is not worth receiving for a bucket that is missing. */
    if (!allowed || r->payload.wire_size > 0) {
        CHECK(find_bucket(r, r->name.bucket, &bucket));
    }
    if (!allowed &&
        (o->need == NEED_ANY_RIGHT_PUBLIC || o->need == NEED_READ_PUBLIC || o->need == NEED_LIST)) {
        CHECK(is_public(r, &bucket, &allowed));
    }
    if (!allowed) {
        return S3_AccessDenied;
    }
    return o->begin ? o->begin(r) : S3_OK;
}

s3_code route_run(request *r)
{
    if (r->form) {
        CHECK(form_finish(r));
    }
    bool by_rdma = r->operation->body == BODY_OBJECT && request_parameter(r, RDMA_PARAMETER).data;
    return by_rdma ? request_then(r, ON_WRITER, receive_by_rdma) : payload_then_run(r);
}
