#include "server/ops/list.h"

#include "base/clock.h"
#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/listing.h"
#include "server/ops/rows.h"

/* Rows are fetched a few at a time after a common prefix, as the next may be another one. */
#define ROWS_FEW 2
#define ROWS_MANY 256

typedef struct object_page {
    listing listing;
    bool with_owner;
    slice after;

    uint64_t count;
    bool truncated;
    char last[KEY_MAX_BYTES]; /* the last entry: a key or a common prefix */
    size_t last_size;
    buffer entries;
    buffer groups;
    catalog_rows found;
    int64_t time_s; /* of `time_text`: neighbours were mostly written in the same second */
    buffer time_text;
} object_page;

static void add_object(object_page *p, const object *o)
{
    buffer *out = &p->entries;
    xml_open(out, "Contents");
    listing_name(&p->listing, out, "Key", o->key);
    if (p->time_text.size == 0 || p->time_s != o->facts.modified_ns / NS_PER_S) {
        p->time_s = o->facts.modified_ns / NS_PER_S;
        buffer_clear(&p->time_text);
        xml_time(&p->time_text, "LastModified", o->facts.modified_ns);
    }
    buffer_add(out, buffer_slice(&p->time_text));
    xml_etag(out, &o->facts.etag);
    xml_number(out, "Size", o->size);
    if (p->with_owner) {
        xml_owner(out, "Owner");
    }
    buffer_add_text(out, "<StorageClass>STANDARD</StorageClass>");
    xml_close(out, "Contents");
}

/* Takes fetched rows until the page is full, or one is under a common prefix. */
static s3_code take_rows(request *r, object_page *p, bool *grouped)
{
    const listing *l = &p->listing;
    *grouped = false;
    for (cursor c = {buffer_slice(&p->found.data), false}; c.rest.size > 0 && !*grouped;) {
        p->truncated = p->count == l->most || p->entries.size + p->groups.size > l->most_bytes;
        if (p->truncated) {
            break;
        }
        object o;
        STORE(rows_next(&c, &o, &r->error));
        slice entry = listing_group(l, o.key);
        *grouped = entry.size > 0;
        if (*grouped) {
            listing_add_group(l, &p->groups, entry);
        } else {
            entry = o.key;
            add_object(p, &o);
        }
        memcpy(p->last, entry.data, p->last_size = entry.size);
        p->count++;
    }
    return S3_OK;
}

static s3_code fill_page(request *r, object_page *p)
{
    const listing *l = &p->listing;
    bucket_info bucket;
    catalog *c = NULL;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(request_catalog(r, &c));
    if (l->most == 0 || l->prefix.size > KEY_MAX_BYTES) {
        return S3_OK;
    }
    char end[KEY_MAX_BYTES + 2];
    char first[KEY_MAX_BYTES + 2];
    key_range range = key_range_of(l->prefix, false, ROWS_MANY, end);
    /* A marker under a common prefix stands for all of it. */
    slice passed = {p->after.data, MIN(p->after.size, KEY_MAX_BYTES)};
    bool grouped = listing_group(l, passed).size > 0;
    passed = grouped ? listing_group(l, passed) : passed;
    do {
        if (passed.size > 0 && slice_compare(passed, l->prefix) >= 0) {
            range.first = key_range_of(passed, !grouped, 0, first).end;
        }
        range.limit = grouped ? ROWS_FEW : MIN(4 * range.limit, ROWS_MANY);
        range.limit = MIN(range.limit, (int64_t)(l->most - p->count) + 1);
        STORE(catalog_scan(c, bucket.id, range, &p->found, &r->error));
        CHECK(take_rows(r, p, &grouped));
        passed = (slice){p->last, p->last_size};
    } while (!p->truncated && (grouped || p->found.count == range.limit));
    return S3_OK;
}

static void describe_first_version(request *r, const object_page *p, buffer *out)
{
    listing_name(&p->listing, out, "Marker", p->after);
    if (p->truncated) {
        listing_name(&p->listing, out, "NextMarker", (slice){p->last, p->last_size});
    }
}

static void describe_second_version(request *r, const object_page *p, buffer *out)
{
    slice token = request_parameter(r, "continuation-token");
    slice start = request_parameter(r, "start-after");
    if (token.data) {
        xml_text(out, "ContinuationToken", token);
    }
    if (start.size > 0) {
        listing_name(&p->listing, out, "StartAfter", start);
    }
    if (p->truncated) {
        char digits[2 * KEY_MAX_BYTES];
        hex_encode(p->last, p->last_size, digits);
        xml_text(out, "NextContinuationToken", (slice){digits, 2 * p->last_size});
    }
    xml_number(out, "KeyCount", p->count);
}

static s3_code list(request *r, object_page *p, bool second_version)
{
    s3_code code = listing_begin(r, "max-keys", &p->listing);
    code = code == S3_OK ? fill_page(r, p) : code;
    if (code == S3_OK) {
        const char *root = "ListBucketResult";
        buffer *out = reply_document(r, root);
        xml_text(out, "Name", r->name.bucket);
        listing_describe(&p->listing, out, "MaxKeys");
        (second_version ? describe_second_version : describe_first_version)(r, p, out);
        xml_flag(out, "IsTruncated", p->truncated);
        buffer_reserve(out, p->entries.size + p->groups.size + KIB);
        buffer_add(out, buffer_slice(&p->entries));
        buffer_add(out, buffer_slice(&p->groups));
        xml_close(out, root);
        out->failed |= p->entries.failed || p->groups.failed || p->time_text.failed;
        request_charge(r, out->capacity);
    }
    buffer_free(&p->entries);
    buffer_free(&p->groups);
    buffer_free(&p->found.data);
    buffer_free(&p->time_text);
    return code;
}

s3_code list_objects(request *r)
{
    slice type = request_parameter(r, "list-type");
    if (!type.data || slice_is(type, "1")) {
        return list(r, &(object_page){.with_owner = true, .after = request_parameter(r, "marker")},
                    false);
    }
    if (!slice_is(type, "2")) {
        return refuse(r, S3_InvalidArgument, "Invalid List Type specified in Request");
    }
    object_page p = {.with_owner = text_matches(request_parameter(r, "fetch-owner"), "true"),
                     .after = request_parameter(r, "start-after")};
    slice token = request_parameter(r, "continuation-token");
    char key[KEY_MAX_BYTES];
    if (token.size > 0) {
        p.after = (slice){key, MIN(token.size / 2, sizeof key)};
        if (!hex_decode(token, key, p.after.size)) {
            return refuse(r, S3_InvalidArgument, "The continuation token provided is incorrect");
        }
    }
    return list(r, &p, true);
}
