#include "store/write/changes.h"

#include "store/catalog/quarantine.h"
#include "store/catalog/system.h"
#include "store/format/metadata.h"
#include "store/read/list.h"

#include <stdio.h>

/* ---- Objects ---- */

static bool is_system(slice bucket)
{
    return slice_is(bucket, SYSTEM_BUCKET);
}

tw_status object_check(url name, const object_facts *facts, tw_error *error)
{
    bool system = is_system(name.bucket);
    if (!system) {
        TRY(bucket_name_check(name.bucket, error));
    }
    if (name.key.size == 0) {
        return fail(error, TW_INVALID, URL_FORMAT ": this names a bucket; add a key",
                    URL_ARG(name));
    }
    TRY(key_check(name.key, error));
    return metadata_check(facts->metadata, system ? BUCKET_TAGS_MAX : OBJECT_TAGS_MAX, error);
}

tw_status transaction_append(transaction *t, slice data, buffer *extents, tw_error *error)
{
    TRY(transaction_check(t, true, error));
    extent e;
    TRY(transaction_guard(t, segment_put(&t->segment, data, &t->sums, &e, error), error));
    extent_encode(extents, &e);
    return extents->failed ? fail_memory(error) : TW_OK;
}

tw_status transaction_add_segments(transaction *t, slice arrived, tw_error *error)
{
    TRY(transaction_check(t, false, error));
    return transaction_guard(t, uploads_register(t->catalog, arrived, error), error);
}

/* A rebuilt catalog finds an object only if the segment that describes it is still there. */
static tw_status anchor_extents(transaction *t, slice extents, bool described, tw_error *error)
{
    bool anchored = false;
    buffer_clear(&t->extents);
    for (extent e; extent_next(&extents, &e);) {
        if (e.size > 0 || (t->store->backend->replicated && !anchored)) {
            extent_encode(&t->extents, &e);
            anchored |= !described || e.segment == t->segment.id;
        }
    }
    if (!anchored && described) {
        return transaction_append(t, (slice){"", 0}, &t->extents, error);
    }
    if (!anchored) {
        extent_encode(&t->extents, &(extent){0});
    }
    return t->extents.failed ? fail_memory(error) : TW_OK;
}

tw_status transaction_put(transaction *t, url name, slice extents, const object_facts *facts,
                          tw_error *error)
{
    /* A replica is never rebuilt from segments, and a rebuilt catalog has no system rows. */
    bool described = !t->store->backend->replicated && !is_system(name.bucket);
    TRY(object_check(name, facts, error));
    TRY(transaction_check(t, described, error));
    TRY(anchor_extents(t, extents, described, error));
    object_encode(&t->record, name.key, buffer_slice(&t->extents), facts);
    if (t->record.failed) {
        return fail_memory(error);
    }
    slice record = buffer_slice(&t->record);
    TRY(transaction_put_record(t, name, record, (slice){0}, error));
    if (!described) {
        return TW_OK;
    }
    return transaction_guard(t, segment_describe(&t->segment, name, record, error), error);
}

tw_status transaction_put_record(transaction *t, url name, slice record, slice expected,
                                 tw_error *error)
{
    catalog *c = t->catalog;
    bucket_info bucket;
    if (expected.size == 0) {
        TRY(transaction_add_bucket(t, name.bucket, &bucket, error));
        return transaction_guard(t, catalog_put(c, bucket.id, name.key, record, error), error);
    }
    TRY(transaction_check(t, false, error));
    TRY(catalog_look_for_bucket(c, name.bucket, &bucket, error));
    tw_status status = catalog_replace(c, bucket.id, name.key, record, expected, error);
    return transaction_guard(t, status, error);
}

static tw_status delete_row(transaction *t, url name, tw_error *error)
{
    bucket_info bucket;
    TRY(catalog_look_for_bucket(t->catalog, name.bucket, &bucket, error));
    TRY(catalog_delete(t->catalog, bucket.id, name.key, (slice){0}, error));
    /* The quarantine is nearly always empty, and finding a key in it takes a hash. */
    if (!t->quarantine_checked) {
        TRY(quarantine_has_objects(t->catalog, &t->has_quarantine, error));
        t->quarantine_checked = true;
    }
    return t->has_quarantine ? quarantine_forget(t->catalog, name, error) : TW_OK;
}

tw_status transaction_delete(transaction *t, url name, tw_error *error)
{
    TRY(transaction_check(t, false, error));
    return transaction_guard(t, delete_row(t, name, error), error);
}

/* ---- Uploads ---- */

typedef struct cleanup {
    transaction *transaction;
    uint64_t *bytes;
} cleanup;

static tw_status delete_system_row(void *context, const object *row, tw_error *error)
{
    cleanup *job = context;
    *job->bytes += row->size;
    return transaction_delete(job->transaction, system_row(row->key), error);
}

static tw_status visit_parts(catalog *c, slice key, object_fn *visit, void *context,
                             tw_error *error)
{
    char prefix[SYSTEM_KEY_BYTES];
    return system_visit(c, part_key(prefix, upload_id_of(key), 0), visit, context, error);
}

tw_status transaction_delete_upload(transaction *t, slice key, uint64_t *bytes, tw_error *error)
{
    tw_status status = visit_parts(t->catalog, key, delete_system_row, &(cleanup){t, bytes}, error);
    TRY(transaction_guard(t, status, error));
    return transaction_delete(t, system_row(key), error);
}

typedef struct expiry {
    tw_store *store;
    int64_t before_ns;
    task *task;
    uint64_t *bytes;
    const object *upload;
} expiry;

static tw_status note_time(void *context, const object *part, tw_error *error)
{
    *(int64_t *)context = MAX(*(int64_t *)context, part->facts.modified_ns);
    return TW_OK;
}

static tw_status expire_upload(void *context, transaction *t, tw_error *error)
{
    const expiry *job = context;
    int64_t latest_ns = 0;
    TRY(visit_parts(t->catalog, job->upload->key, note_time, &latest_ns, error));
    if (latest_ns >= job->before_ns) {
        return TW_OK;
    }
    return transaction_delete_upload(t, job->upload->key, job->bytes, error);
}

static tw_status expire_page(void *context, page *p, tw_error *error)
{
    expiry *job = context;
    for (job->upload = p->objects; job->upload < p->objects + p->count; job->upload++) {
        TRY(task_check(job->task, error));
        if (job->upload->facts.modified_ns < job->before_ns) {
            TRY(transaction_run(job->store, expire_upload, job, error));
        }
    }
    return TW_OK;
}

tw_status store_expire_uploads(tw_store *store, int64_t before_ns, task *t, uint64_t *bytes,
                               tw_error *error)
{
    expiry job = {store, before_ns, t, bytes};
    return list_pages_if_any(store, system_row(slice_of(UPLOADS_PREFIX)), expire_page, &job, error);
}

/* ---- Buckets ---- */

tw_status transaction_add_bucket(transaction *t, slice name, bucket_info *bucket, tw_error *error)
{
    TRY(transaction_check(t, false, error));
    TRY(catalog_look_for_bucket(t->catalog, name, bucket, error));
    if (bucket->id != 0) {
        return TW_OK;
    }
    if (!is_system(name)) {
        TRY(bucket_name_check(name, error));
    }
    return transaction_guard(t, catalog_ensure_bucket(t->catalog, name, bucket, error), error);
}

static tw_status delete_upload_row(void *context, const object *upload, tw_error *error)
{
    cleanup *job = context;
    return transaction_delete_upload(job->transaction, upload->key, job->bytes, error);
}

static tw_status drop_bucket(cleanup *job, slice name, bool *dropped, tw_error *error)
{
    catalog *c = job->transaction->catalog;
    bucket_info left;
    TRY(catalog_drop_bucket_if_empty(c, name, error));
    TRY(catalog_look_for_bucket(c, name, &left, error));
    *dropped = left.id == 0;
    if (!*dropped) {
        return TW_OK;
    }
    /* These prefixes include the rows that earlier buckets of the same name have left behind. */
    char prefix[SYSTEM_KEY_BYTES];
    snprintf(prefix, sizeof prefix, SETTINGS_PREFIX "%.*s/", SLICE_ARG(name));
    TRY(system_visit(c, slice_of(prefix), delete_system_row, job, error));
    snprintf(prefix, sizeof prefix, UPLOADS_PREFIX "%.*s/", SLICE_ARG(name));
    return system_visit(c, slice_of(prefix), delete_upload_row, job, error);
}

tw_status transaction_drop_bucket(transaction *t, slice name, bool *dropped, uint64_t *bytes,
                                  tw_error *error)
{
    TRY(transaction_check(t, false, error));
    return transaction_guard(t, drop_bucket(&(cleanup){t, bytes}, name, dropped, error), error);
}

static tw_status add_named_bucket(void *name, transaction *t, tw_error *error)
{
    return transaction_add_bucket(t, *(slice *)name, &(bucket_info){0}, error);
}

tw_status store_add_bucket(tw_store *store, slice name, tw_error *error)
{
    return transaction_run(store, add_named_bucket, &name, error);
}

static tw_status drop_named_bucket(void *name, transaction *t, tw_error *error)
{
    return transaction_drop_bucket(t, *(slice *)name, &(bool){false}, &(uint64_t){0}, error);
}

tw_status store_drop_bucket_if_empty(tw_store *store, slice name, tw_error *error)
{
    return transaction_run(store, drop_named_bucket, &name, error);
}
