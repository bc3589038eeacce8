#include "server/ops/uploads.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/payload.h"
#include "server/http/reply.h"
#include "server/ops/put.h"
#include "store/read/list.h"

#include <stdio.h>

s3_code take_part_number(request *r, uint64_t *number)
{
    if (!text_number(request_parameter(r, "partNumber"), number) || *number < 1 ||
        *number > PARTS_MAX) {
        return refuse(r, S3_InvalidArgument,
                      "Part number must be an integer between 1 and %d, inclusive", PARTS_MAX);
    }
    return S3_OK;
}

static s3_code upload_key(request *r, char key[SYSTEM_KEY_BYTES])
{
    bucket_info bucket;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    system_key(key, "upload", &bucket, request_parameter(r, "uploadId"));
    return S3_OK;
}

s3_code find_upload(request *r, object *upload, bool *found)
{
    char key[SYSTEM_KEY_BYTES];
    CHECK(upload_key(r, key));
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

slice part_key(char key[SYSTEM_KEY_BYTES], slice id, uint64_t number)
{
    snprintf(key, SYSTEM_KEY_BYTES, number ? "part/%.*s/%05u" : "part/%.*s/", SLICE_ARG(id),
             (unsigned)number);
    return slice_of(key);
}

tw_status scan_parts(catalog *c, slice id, uint64_t number, int64_t limit, rows *found,
                     tw_error *error)
{
    char prefix[SYSTEM_KEY_BYTES];
    char first[SYSTEM_KEY_BYTES];
    char end[KEY_MAX_BYTES + 2];
    int64_t system = 0;
    TRY(catalog_find_bucket(c, slice_of(SYSTEM_BUCKET), &system, error));
    key_range range = key_range_of(part_key(prefix, id, 0), false, limit, end);
    range.first = part_key(first, id, MIN(number, PARTS_MAX) + 1);
    return catalog_scan(c, system, range, found, error);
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

typedef struct removal {
    transaction *transaction;
    bucket_info system;
    uint64_t bytes;
} removal;

static tw_status remove_part(void *context, const object *part, tw_error *error)
{
    removal *job = context;
    job->bytes += part->size;
    return transaction_delete(job->transaction, &job->system, part->key, error);
}

static slice id_of(slice upload_key)
{
    return slice_from(upload_key, upload_key.size - UPLOAD_ID_DIGITS);
}

/* Deletes the upload with this row's key, and its parts. Adds up their sizes. */
static tw_status upload_remove(transaction *t, slice upload_key, uint64_t *bytes, tw_error *error)
{
    removal job = {.transaction = t};
    rows parts = {0};
    tw_status status = catalog_bucket(t->catalog, slice_of(SYSTEM_BUCKET), &job.system, error);
    status =
        status ? status : scan_parts(t->catalog, id_of(upload_key), 0, PARTS_MAX, &parts, error);
    status = status ? status : rows_visit(&parts, remove_part, &job, error);
    status = status ? status : transaction_delete(t, &job.system, upload_key, error);
    buffer_free(&parts.data);
    *bytes += job.bytes;
    return transaction_guard(t, status, error);
}

s3_code end_upload(request *r, uint64_t kept_bytes)
{
    char key[SYSTEM_KEY_BYTES];
    uint64_t bytes = 0;
    CHECK(upload_key(r, key));
    STORE(upload_remove(r->context->transaction, slice_of(key), &bytes, &r->error));
    r->service->dead_bytes += bytes - kept_bytes;
    return S3_OK;
}

typedef struct expiry {
    service *service;
    transaction transaction;
    int64_t before_ns;
} expiry;

static tw_status note_time(void *context, const object *part, tw_error *error)
{
    *(int64_t *)context = MAX(*(int64_t *)context, part->facts.modified_ns);
    return TW_OK;
}

static tw_status expire_one(expiry *job, const object *upload, tw_error *error)
{
    transaction *t = &job->transaction;
    TRY(t->catalog ? TW_OK : transaction_open(t, job->service->store, error));
    TRY(transaction_begin(t, 0, error));
    rows parts = {0};
    int64_t latest_ns = 0;
    uint64_t bytes = 0;
    tw_status status = scan_parts(t->catalog, id_of(upload->key), 0, PARTS_MAX, &parts, error);
    status = status ? status : rows_visit(&parts, note_time, &latest_ns, error);
    buffer_free(&parts.data);
    if (transaction_guard(t, status, error) == TW_OK && latest_ns < job->before_ns) {
        upload_remove(t, upload->key, &bytes, error);
    }
    job->service->dead_bytes += bytes;
    return transaction_commit(t, error);
}

static tw_status expire_page(void *context, page *p, tw_error *error)
{
    expiry *job = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        TRY(task_check(&job->service->compaction, error));
        do {
            TRY(o->facts.modified_ns < job->before_ns ? expire_one(job, o, error) : TW_OK);
        } while (job->transaction.tries.again);
    }
    return TW_OK;
}

tw_status uploads_expire(service *s, tw_error *error)
{
    expiry job = {s,
                  {.locks_fd = -1},
                  clock_ns(CLOCK_REALTIME) - (int64_t)s->options.upload_expiry_s * NS_PER_S};
    url uploads = {slice_of(SYSTEM_BUCKET), slice_of("upload/")};
    tw_status status = list_pages(s->store, uploads, expire_page, &job, error);
    transaction_close(&job.transaction);
    return status == TW_NOT_FOUND ? TW_OK : status;
}
