#include "server/ops/rows.h"

#include "base/clock.h"
#include "server/http/reply.h"
#include "server/ops/conditions.h"

static s3_code look_for_bucket(request *r, slice name, bucket_info *bucket)
{
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    STORE(catalog_look_for_bucket(c, name, bucket, &r->error));
    return S3_OK;
}

s3_code find_bucket(request *r, slice name, bucket_info *bucket)
{
    bucket->id = 0;
    if (bucket_or_snapshot_is_valid(name)) {
        CHECK(look_for_bucket(r, name, bucket));
    }
    if (bucket->id == 0) {
        xml_text(&r->reply.details, "BucketName", name);
        return S3_NoSuchBucket;
    }
    return S3_OK;
}

static s3_code check_readable(request *r, const object *o)
{
    if (!metadata_is_readable(o->facts.metadata)) {
        STORE(fail(&r->error, TW_UNSUPPORTED, "a newer Tensorwell wrote this; upgrade Tensorwell"));
    }
    return S3_OK;
}

s3_code find_object(request *r, const bucket_info *bucket, slice key, object *o, bool *found)
{
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    STORE(catalog_find(c, bucket->id, key, o, found, &r->error));
    return *found ? check_readable(r, o) : S3_OK;
}

s3_code find_version(request *r, const bucket_info *bucket, slice key, slice id, object *o,
                     bool *found)
{
    lifetime wanted;
    if (!id.data) {
        return find_object(r, bucket, key, o, found);
    }
    CHECK(check_version_id(r, id));
    version_id_parse(id, &wanted);
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    STORE(versions_find(c, bucket, key, wanted, o, found, &r->error));
    return *found ? check_readable(r, o) : S3_OK;
}

s3_code find_rules(request *r, const bucket_info *bucket, bucket_rules *rules)
{
    catalog *c = NULL;
    CHECK(request_catalog(r, &c));
    STORE(ledger_read_rules(c, bucket, rules, &r->error));
    return S3_OK;
}

void reply_version_id(request *r, const char *header, const lifetime *life)
{
    char text[VERSION_ID_BYTES];
    if ((life->flags & (LIFE_HAS_ID | LIFE_MARKER)) ||
        (r->query_count > 0 && request_parameter(r, "versionId").data)) {
        reply_header(r, header, version_id_format(life, text));
    }
}

/* The reply to a key that a delete marker hides names the marker. */
static s3_code fail_missing(request *r, const bucket_info *bucket, slice key)
{
    catalog *c = NULL;
    found_row newest = {0};
    CHECK(request_catalog(r, &c));
    tw_status status = id_is_snapshot(bucket->id)
                           ? TW_OK
                           : versions_find_retired(c, bucket, key, &newest, &r->error);
    r->reply.marker = newest.found ? newest.object.facts.life : (lifetime){0};
    buffer_free(&newest.data);
    STORE(status);
    fail_no_key(r, key);
    return S3_NoSuchKey;
}

static s3_code require_object(request *r, const bucket_info *bucket, slice key, slice id, object *o)
{
    bool found = false;
    CHECK(find_version(r, bucket, key, id, o, &found));
    if (!found) {
        return id.data && !slice_is(id, "null") ? S3_NoSuchVersion : fail_missing(r, bucket, key);
    }
    if (o->facts.life.flags & LIFE_MARKER) {
        r->reply.marker = o->facts.life;
        return S3_MethodNotAllowed;
    }
    return S3_OK;
}

s3_code find_readable(request *r, url name, object *o)
{
    slice id = r->query_count > 0 ? request_parameter(r, "versionId") : (slice){0};
    CHECK(find_readable_version(r, name, id, o));
    reply_version_id(r, "x-amz-version-id", &o->facts.life);
    return S3_OK;
}

s3_code find_readable_version(request *r, url name, slice id, object *o)
{
    bucket_info bucket;
    bool by_key = key_allows(r->key, RIGHT_READ, name, false);
    bool is_public = false;
    CHECK(find_bucket(r, name.bucket, &bucket));
    if (!by_key) {
        CHECK(bucket_policy_allows(r, &bucket, PUBLIC_READ, name, &by_key));
    }
    if (!by_key) {
        CHECK(bucket_is_public(r, &bucket, &is_public));
    }
    if (!by_key && !is_public) {
        return S3_AccessDenied;
    }
    CHECK(require_object(r, &bucket, name.key, id, o));
    bool is_hidden =
        (o->facts.life.flags & LIFE_RETIRED) || metadata_value(o->facts.metadata, ENTRY_ACL).data;
    return by_key || !is_hidden ? S3_OK : S3_AccessDenied;
}

s3_code check_version_id(request *r, slice id)
{
    return !id.data || version_id_parse(id, &(lifetime){0})
               ? S3_OK
               : refuse(r, S3_InvalidArgument, "Invalid version id specified");
}

s3_code find_system_row(request *r, slice key, object *o, bool *found)
{
    bucket_info system;
    CHECK(look_for_bucket(r, slice_of(SYSTEM_BUCKET), &system));
    return find_object(r, &system, key, o, found);
}

s3_code bucket_settings(request *r, const bucket_info *bucket, slice *settings)
{
    char key[SYSTEM_KEY_BYTES];
    object row;
    bool found = false;
    CHECK(find_system_row(r, settings_key(key, bucket), &row, &found));
    *settings = found ? row.facts.metadata : slice_of("");
    return S3_OK;
}

s3_code bucket_is_public(request *r, const bucket_info *bucket, bool *is_public)
{
    slice settings;
    CHECK(bucket_settings(r, bucket, &settings));
    *is_public =
        !id_is_snapshot(bucket->id) && slice_is(metadata_value(settings, ENTRY_ACL), "public-read");
    return S3_OK;
}

s3_code bucket_policy_allows(request *r, const bucket_info *bucket, public_action action, url name,
                             bool *allowed)
{
    slice settings;
    slice source = request_header(r, "x-amz-copy-source");
    CHECK(bucket_settings(r, bucket, &settings));
    bool in_the_past = !slice_is(name.bucket, bucket->name) ||
                       request_parameter(r, "versionId").data ||
                       request_parameter(r, "versions").data ||
                       (source.data && memchr(source.data, '?', source.size));
    *allowed = !in_the_past && policy_allows(settings, action, name.key);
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
    CHECK(require_object(r, &bucket, r->name.key, request_parameter(r, "versionId"), &o));
    reply_version_id(r, "x-amz-version-id", &o.facts.life);
    *metadata = o.facts.metadata;
    return S3_OK;
}

s3_code put_system_row(request *r, slice key, slice extents, const etag *tag, slice metadata)
{
    object_facts facts = {clock_ns(CLOCK_REALTIME), 0, tag ? *tag : (etag){.parts = 0}, metadata};
    STORE(transaction_put(r->context->transaction, system_row(key), extents, &facts, &r->error));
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

typedef tw_status put_fn(transaction *t, url name, slice extents, const object_facts *facts,
                         tw_error *error);

static s3_code store_by(request *r, put_fn *put, slice extents, object_facts *facts)
{
    transaction *t = r->context->transaction;
    if (r->metadata.failed) {
        return S3_SlowDown;
    }
    facts->modified_ns = clock_ns(CLOCK_REALTIME);
    facts->metadata = buffer_slice(&r->metadata);
    t->over_quota = false;
    tw_status status = put(t, r->name, extents, facts, &r->error);
    if (t->over_quota) {
        return S3_QuotaExceeded;
    }
    STORE(status);
    reply_version_id(r, "x-amz-version-id", &t->made);
    return S3_OK;
}

s3_code store_object(request *r, slice extents, object_facts *facts)
{
    return store_by(r, transaction_put, extents, facts);
}

s3_code store_copy(request *r, slice extents, object_facts *facts)
{
    return store_by(r, transaction_put_copy, extents, facts);
}

static s3_code replace_in_bucket(request *r, const bucket_info *bucket, unsigned kinds)
{
    char key[SYSTEM_KEY_BYTES];
    slice old;
    CHECK(bucket_settings(r, bucket, &old));
    metadata_add_some(&r->metadata, old, ~kinds);
    slice name = settings_key(key, bucket);
    if (r->metadata.failed) {
        return S3_SlowDown;
    }
    if (r->metadata.size > 0) {
        return put_system_row(r, name, (slice){0}, NULL, buffer_slice(&r->metadata));
    }
    STORE(transaction_delete(r->context->transaction, system_row(name), &r->error));
    return S3_OK;
}

s3_code replace_entries(request *r, unsigned kinds)
{
    bucket_info bucket;
    object o;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    if (r->name.key.size == 0) {
        return replace_in_bucket(r, &bucket, kinds);
    }
    CHECK(require_object(r, &bucket, r->name.key, request_parameter(r, "versionId"), &o));
    reply_version_id(r, "x-amz-version-id", &o.facts.life);
    metadata_add_some(&r->metadata, o.facts.metadata, ~kinds);
    if (r->metadata.failed) {
        return S3_SlowDown;
    }
    o.facts.metadata = buffer_slice(&r->metadata);
    STORE(transaction_amend(r->context->transaction, r->name, &o, &r->error));
    return S3_OK;
}
