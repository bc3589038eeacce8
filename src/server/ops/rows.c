#include "server/ops/rows.h"

#include "base/clock.h"
#include "server/http/reply.h"
#include "server/ops/conditions.h"

#include <inttypes.h>
#include <stdio.h>

static s3_code look_for_bucket(request *r, slice name, bucket_info *bucket, bool *found)
{
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    tw_status status = catalog_bucket(c, name, bucket, &r->error);
    *found = status == TW_OK;
    STORE(status == TW_NOT_FOUND ? (r->error.status = TW_OK) : status);
    return S3_OK;
}

s3_code find_bucket(request *r, slice name, bucket_info *bucket)
{
    bool found = false;
    if (bucket_name_is_valid(name)) {
        CHECK(look_for_bucket(r, name, bucket, &found));
    }
    if (!found) {
        xml_text(&r->reply.details, "BucketName", name);
        return S3_NoSuchBucket;
    }
    return S3_OK;
}

s3_code find_object(request *r, const bucket_info *bucket, slice key, object *o, bool *found)
{
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    STORE(catalog_find(c, bucket->id, key, o, found, &r->error));
    if (*found && !metadata_is_readable(o->facts.metadata)) {
        STORE(fail(&r->error, TW_UNSUPPORTED, "a newer Tensorwell wrote this; upgrade Tensorwell"));
    }
    return S3_OK;
}

static s3_code require_object(request *r, const bucket_info *bucket, slice key, object *o)
{
    bool found = false;
    CHECK(find_object(r, bucket, key, o, &found));
    return found ? S3_OK : (fail_no_key(r, key), S3_NoSuchKey);
}

s3_code find_readable(request *r, url name, object *o)
{
    bucket_info bucket;
    bool by_key = key_allows(r->key, RIGHT_READ, name, false);
    bool is_public = false;
    CHECK(find_bucket(r, name.bucket, &bucket));
    if (!by_key) {
        CHECK(bucket_is_public(r, &bucket, &is_public));
    }
    if (!by_key && !is_public) {
        return S3_AccessDenied;
    }
    CHECK(require_object(r, &bucket, name.key, o));
    return by_key || !metadata_value(o->facts.metadata, ENTRY_ACL).data ? S3_OK : S3_AccessDenied;
}

s3_code check_version_id(request *r, slice id)
{
    return !id.data || slice_is(id, "null")
               ? S3_OK
               : refuse(r, S3_InvalidArgument, "Invalid version id specified");
}

s3_code find_system_row(request *r, slice key, object *o, bool *found)
{
    bucket_info system;
    CHECK(look_for_bucket(r, slice_of(SYSTEM_BUCKET), &system, found));
    return *found ? find_object(r, &system, key, o, found) : S3_OK;
}

slice system_key(char key[SYSTEM_KEY_BYTES], const char *kind, const bucket_info *bucket,
                 slice rest)
{
    snprintf(key, SYSTEM_KEY_BYTES, "%s/%s/%016" PRIx64 "/%.*s", kind, bucket->name,
             (uint64_t)bucket->created_ns, SLICE_ARG(rest));
    return slice_of(key);
}

s3_code bucket_settings(request *r, const bucket_info *bucket, slice *settings)
{
    char key[SYSTEM_KEY_BYTES];
    object row;
    bool found = false;
    CHECK(find_system_row(r, system_key(key, "bucket", bucket, slice_of("")), &row, &found));
    *settings = found ? row.facts.metadata : slice_of("");
    return S3_OK;
}

s3_code bucket_is_public(request *r, const bucket_info *bucket, bool *is_public)
{
    slice settings;
    CHECK(bucket_settings(r, bucket, &settings));
    *is_public = slice_is(metadata_value(settings, ENTRY_ACL), "public-read");
    return S3_OK;
}

s3_code find_metadata(request *r, slice *metadata)
{
    bucket_info bucket;
    object o;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    if (r->name.key.size == 0) {
        return bucket_settings(r, &bucket, metadata);
    }
    CHECK(require_object(r, &bucket, r->name.key, &o));
    *metadata = o.facts.metadata;
    return S3_OK;
}

s3_code put_system_row(request *r, slice key, slice extents, const etag *tag, slice metadata)
{
    transaction *t = r->context->transaction;
    bucket_info system;
    STORE(transaction_add_bucket(t, slice_of(SYSTEM_BUCKET), &system, &r->error));
    object_facts facts = {clock_ns(CLOCK_REALTIME), 0, tag ? *tag : (etag){.parts = 0}, metadata};
    STORE(transaction_put(t, &system, key, extents, &facts, &r->error));
    return S3_OK;
}

s3_code delete_system_row(request *r, slice key)
{
    bucket_info system;
    bool found = false;
    CHECK(look_for_bucket(r, slice_of(SYSTEM_BUCKET), &system, &found));
    if (found) {
        STORE(transaction_delete(r->context->transaction, &system, key, &r->error));
    }
    return S3_OK;
}

void count_dead(request *r, const object *o)
{
    r->service->dead_bytes += o->size + o->key.size + o->record.size;
}

s3_code check_replace(request *r, const bucket_info *bucket)
{
    object old;
    bool found = false;
    CHECK(find_object(r, bucket, r->name.key, &old, &found));
    CHECK(check_write_conditions(r, found ? &old : NULL));
    if (found && r->context->transaction) {
        count_dead(r, &old);
    }
    return S3_OK;
}

s3_code store_object(request *r, const bucket_info *bucket, slice extents, object_facts *facts)
{
    if (r->metadata.failed) {
        return S3_SlowDown;
    }
    facts->modified_ns = clock_ns(CLOCK_REALTIME);
    facts->metadata = buffer_slice(&r->metadata);
    STORE(transaction_put(r->context->transaction, bucket, r->name.key, extents, facts, &r->error));
    return S3_OK;
}

static s3_code replace_in_bucket(request *r, const bucket_info *bucket, unsigned kinds)
{
    char key[SYSTEM_KEY_BYTES];
    slice old;
    CHECK(bucket_settings(r, bucket, &old));
    metadata_add_some(&r->metadata, old, ~kinds);
    slice name = system_key(key, "bucket", bucket, slice_of(""));
    return r->metadata.failed ? S3_SlowDown
           : r->metadata.size
               ? put_system_row(r, name, (slice){0}, NULL, buffer_slice(&r->metadata))
               : delete_system_row(r, name);
}

s3_code replace_entries(request *r, unsigned kinds)
{
    bucket_info bucket;
    object o;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    if (r->name.key.size == 0) {
        return replace_in_bucket(r, &bucket, kinds);
    }
    CHECK(require_object(r, &bucket, r->name.key, &o));
    metadata_add_some(&r->metadata, o.facts.metadata, ~kinds);
    if (r->metadata.failed) {
        return S3_SlowDown;
    }
    o.facts.metadata = buffer_slice(&r->metadata);
    STORE(transaction_put(r->context->transaction, &bucket, o.key, o.extents, &o.facts, &r->error));
    return S3_OK;
}
