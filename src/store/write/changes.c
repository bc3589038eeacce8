#include "store/write/changes.h"

#include "base/invariant.h"
#include "store/catalog/ledger.h"
#include "store/catalog/quarantine.h"
#include "store/catalog/system.h"
#include "store/catalog/versions.h"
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

/* What a caller does with the record of an object, once that is encoded. */
typedef tw_status place_fn(transaction *t, url name, slice record, tw_error *error);

static tw_status encode_and_place(transaction *t, url name, slice extents,
                                  const object_facts *facts, place_fn *place, tw_error *error)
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
    TRY(place(t, name, record, error));
    if (!described) {
        return TW_OK;
    }
    return transaction_guard(t, segment_describe(&t->segment, name, record, error), error);
}

static void decode_own(url name, slice record, object *o)
{
    bool sound = object_decode(name.key, record, o);
    INVARIANT(sound);
}

static tw_status place_new(transaction *t, url name, slice record, tw_error *error)
{
    catalog *c = t->catalog;
    bucket_info bucket;
    object o;
    const ledger *l = catalog_ledger(c);
    /* In a bulk write the bucket is that of the object before, and mostly has no rule to heed. A
     * new record has no lifetime, so it can then be put as it is, and only its size is needed. */
    if (l->bucket.id != 0 && l->rules.versioning == VERSIONING_NEVER && l->rules.quota == 0 &&
        l->rules.held == 0 && slice_is(name.bucket, l->bucket.name)) {
        TRY(transaction_check(t, false, error));
        o = (object){name.key, record, .size = extents_size(cursor_slice(&(cursor){record}))};
        t->made = o.facts.life;
        return transaction_guard(t, current_put(c, &l->bucket, &o, error), error);
    }
    TRY(transaction_add_bucket(t, name.bucket, &bucket, error));
    if (is_system(name.bucket)) {
        return transaction_guard(t, catalog_put(c, bucket.id, name.key, record, error), error);
    }
    decode_own(name, record, &o);
    bool fits = false;
    TRY(transaction_guard(t, versions_fit_quota(c, &bucket, o.key, o.size, &fits, error), error));
    if (!fits) {
        t->over_quota = true;
        return fail(error, TW_NO_SPACE,
                    URL_FORMAT ": the bucket would pass its quota; `tensorwell quota` shows it",
                    URL_ARG(name));
    }
    return transaction_guard(t, versions_put(c, &bucket, &o, &t->made, error), error);
}

tw_status transaction_put(transaction *t, url name, slice extents, const object_facts *facts,
                          tw_error *error)
{
    object_facts newborn = *facts;
    newborn.life = (lifetime){0};
    return encode_and_place(t, name, extents, &newborn, place_new, error);
}

tw_status transaction_put_copy(transaction *t, url name, slice extents, const object_facts *facts,
                               tw_error *error)
{
    TRY(transaction_check(t, false, error));
    TRY(transaction_guard(t, ledger_note_shared(t->catalog, extents, error), error));
    return transaction_put(t, name, extents, facts, error);
}

static tw_status place_amended(transaction *t, url name, slice record, tw_error *error)
{
    bucket_info bucket;
    object o;
    decode_own(name, record, &o);
    TRY(catalog_bucket(t->catalog, name.bucket, &bucket, error));
    return transaction_guard(t, versions_amend(t->catalog, &bucket, &o, error), error);
}

tw_status transaction_amend(transaction *t, url name, const object *o, tw_error *error)
{
    if (!(o->facts.life.flags & LIFE_RETIRED)) {
        return encode_and_place(t, name, o->extents, &o->facts, place_amended, error);
    }
    /* A description would make a rebuilt catalog take it for the current object. */
    TRY(object_check(name, &o->facts, error));
    TRY(transaction_check(t, false, error));
    object_encode(&t->record, name.key, o->extents, &o->facts);
    return t->record.failed ? fail_memory(error)
                            : place_amended(t, name, buffer_slice(&t->record), error);
}

tw_status transaction_put_record(transaction *t, url name, slice record, slice expected,
                                 tw_error *error)
{
    catalog *c = t->catalog;
    bucket_info bucket;
    if (expected.size == 0) {
        return place_new(t, name, record, error);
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
    t->made = (lifetime){0};
    if (is_system(name.bucket)) {
        TRY(catalog_delete(t->catalog, bucket.id, name.key, (slice){0}, error));
    } else if (bucket.id != 0) {
        TRY(versions_delete(t->catalog, &bucket, name.key, &t->made, error));
    }
    /* The quarantine is nearly always empty, and finding a key in it takes a hash. */
    if (!t->quarantine_checked) {
        TRY(quarantine_has_objects(t->catalog, &t->has_quarantine, error));
        t->quarantine_checked = true;
    }
    return t->has_quarantine ? quarantine_forget(t->catalog, name, error) : TW_OK;
}

tw_status transaction_delete(transaction *t, url name, tw_error *error)
{
    if (!is_system(name.bucket)) {
        TRY(bucket_name_check(name.bucket, error));
    }
    TRY(transaction_check(t, false, error));
    return transaction_guard(t, delete_row(t, name, error), error);
}

tw_status transaction_delete_version(transaction *t, url name, const object *version,
                                     tw_error *error)
{
    bucket_info bucket;
    TRY(bucket_name_check(name.bucket, error));
    TRY(transaction_check(t, false, error));
    TRY(catalog_bucket(t->catalog, name.bucket, &bucket, error));
    tw_status status = versions_remove(t->catalog, &bucket, name.key, version->facts.life, error);
    return transaction_guard(t, status, error);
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
    if (!is_system(name)) {
        TRY(bucket_name_check(name, error));
    }
    TRY(catalog_look_for_bucket(t->catalog, name, bucket, error));
    if (bucket->id != 0) {
        return TW_OK;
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
    TRY(lifetimes_drop_bucket(c, name, dropped, error));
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
    TRY(bucket_name_check(name, error));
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
