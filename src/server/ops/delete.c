#include "server/ops/delete.h"

#include "server/http/reply.h"
#include "server/ops/conditions.h"
#include "server/ops/listing.h"
#include "server/ops/rows.h"

enum {
    KEY,
    VERSION,
    ETAG,
    SIZE,
    MODIFIED,
    FIELDS
};

/* The objects that a document names go to `r->items`: for each, which fields it has, and those. */
typedef struct delete_list {
    buffer *items;
    buffer fields[FIELDS];
    unsigned present;
    size_t count;
    bool quiet;
} delete_list;

/* What has come of deleting one object or version. */
typedef struct deletion {
    s3_code verdict; /* a refusal of this one alone */
    lifetime life;   /* of the version that is gone, or of the delete marker that is new */
} deletion;

/* The null version of a bucket that has never had versioning is just the object. */
static s3_code drop_needless_id(request *r, const bucket_info *bucket, slice *id)
{
    bucket_rules rules;
    if (slice_is(*id, "null")) {
        CHECK(find_rules(r, bucket, &rules));
        *id = rules.versioning == VERSIONING_NEVER ? (slice){0} : *id;
    }
    return S3_OK;
}

static s3_code delete_one(request *r, const bucket_info *bucket, slice key, slice id,
                          const delete_conditions *wanted, deletion *done)
{
    transaction *t = r->context->transaction;
    url name = {r->name.bucket, key};
    object old;
    bool found = false;
    CHECK(drop_needless_id(r, bucket, &id));
    CHECK(find_version(r, bucket, key, id, &old, &found));
    done->verdict = judge_delete(wanted, found ? &old : NULL);
    if (done->verdict != S3_OK) {
        return S3_OK;
    }
    if (found) {
        count_dead(r, &old);
    }
    if (!id.data) {
        /* A key that is not found may be in the quarantine. */
        STORE(transaction_delete(t, name, &r->error));
        done->life = t->made;
    } else if (found) {
        done->life = old.facts.life;
        STORE(transaction_delete_version(t, name, &old, &r->error));
    } else {
        version_id_parse(id, &done->life);
    }
    return S3_OK;
}

s3_code delete_object(request *r)
{
    bucket_info bucket;
    delete_conditions wanted = {request_header(r, "if-match"),
                                request_header(r, "x-amz-if-match-size"),
                                request_header(r, "x-amz-if-match-last-modified-time")};
    deletion done = {S3_OK};
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(delete_one(r, &bucket, r->name.key, request_parameter(r, "versionId"), &wanted, &done));
    reply_version_id(r, "x-amz-version-id", &done.life);
    if (done.life.flags & LIFE_MARKER) {
        reply_header_word(r, "x-amz-delete-marker", "true");
    }
    r->reply.status = 204;
    return done.verdict;
}

static bool take_element(void *context, slice path, slice text)
{
    static const char *const paths[FIELDS] = {"Object/Key", "Object/VersionId", "Object/ETag",
                                              "Object/Size", "Object/LastModifiedTime"};
    delete_list *list = context;
    for (unsigned i = 0; i < FIELDS; i++) {
        if (slice_is(path, paths[i])) {
            buffer_clear(&list->fields[i]);
            buffer_add(&list->fields[i], text);
            list->present |= 1U << i;
            return !list->fields[i].failed;
        }
    }
    if (!slice_is(path, "Object")) {
        list->quiet = slice_is(text, "true");
        return slice_is(path, "Quiet");
    }
    buffer_put_varint(list->items, list->present);
    for (unsigned i = 0; i < FIELDS; i++) {
        if (list->present >> i & 1) {
            buffer_put_slice(list->items, buffer_slice(&list->fields[i]));
        }
    }
    bool has_key = (list->present & 1U << KEY) && list->fields[KEY].size > 0;
    list->present = 0;
    return has_key && ++list->count <= PAGE_MAX_ENTRIES;
}

static void report(buffer *out, const slice fields[FIELDS], const deletion *done)
{
    s3_code verdict = done->verdict;
    const char *element = verdict == S3_OK ? "Deleted" : "Error";
    xml_open(out, element);
    xml_text(out, "Key", fields[KEY]);
    if (fields[VERSION].data) {
        xml_text(out, "VersionId", fields[VERSION]);
    }
    if (verdict == S3_OK && (done->life.flags & LIFE_MARKER)) {
        char id[VERSION_ID_BYTES];
        xml_flag(out, "DeleteMarker", true);
        xml_text(out, "DeleteMarkerVersionId", version_id_format(&done->life, id));
    }
    if (verdict != S3_OK) {
        xml_word(out, "Code", s3_errors[verdict].name);
        xml_word(out, "Message", s3_errors[verdict].message);
    }
    xml_close(out, element);
}

static s3_code delete_listed(request *r)
{
    bucket_info bucket;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    buffer *out = reply_document(r, "DeleteResult");
    bool quiet = r->items.data[r->items.size - 1];
    for (cursor c = {{r->items.data, r->items.size - 1}, false}; c.rest.size > 0;) {
        slice fields[FIELDS] = {0};
        uint64_t present = cursor_varint(&c);
        for (unsigned i = 0; i < FIELDS; i++) {
            fields[i] = present >> i & 1 ? cursor_slice(&c) : fields[i];
        }
        deletion done = {S3_OK};
        slice id = fields[VERSION].size > 0 ? fields[VERSION] : (slice){0};
        if (fields[KEY].size > KEY_MAX_BYTES) {
            done.verdict = S3_KeyTooLongError;
        } else if (!key_allows(r->key, RIGHT_WRITE, (url){r->name.bucket, fields[KEY]}, false)) {
            done.verdict = S3_AccessDenied;
        } else if (id.data && !version_id_parse(id, &(lifetime){0})) {
            done.verdict = S3_InvalidArgument;
        } else {
            delete_conditions wanted = {fields[ETAG], fields[SIZE], fields[MODIFIED]};
            s3_code failure = delete_one(r, &bucket, fields[KEY], id, &wanted, &done);
            done.verdict = failure == S3_OK ? done.verdict : failure;
        }
        if (done.verdict != S3_OK || !quiet) {
            report(out, fields, &done);
        }
    }
    xml_close(out, "DeleteResult");
    request_charge(r, out->capacity);
    return S3_OK;
}

s3_code delete_objects(request *r)
{
    delete_list list = {.items = &r->items};
    bool sound = xml_parse(buffer_slice(&r->payload.data), "Delete", take_element, &list);
    for (unsigned i = 0; i < FIELDS; i++) {
        buffer_free(&list.fields[i]);
    }
    buffer_add_byte(&r->items, (char)list.quiet);
    if (list.count > PAGE_MAX_ENTRIES) {
        return refuse(r, S3_MalformedXML, "A request can delete at most %d objects",
                      PAGE_MAX_ENTRIES);
    }
    if (!sound || list.count == 0) {
        return S3_MalformedXML;
    }
    return r->items.failed || !request_charge(r, r->items.capacity)
               ? S3_SlowDown
               : request_then(r, ON_COMMITTER, delete_listed);
}
