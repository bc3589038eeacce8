#include "server/ops/versioning.h"

#include "server/http/reply.h"
#include "server/ops/listing.h"
#include "server/ops/rows.h"
#include "store/catalog/walk.h"
#include "store/write/settings.h"

#define ROWS_AT_FIRST 2

/* ---- The setting ---- */

static const char *const states[] = {
    [VERSIONING_ENABLED] = "Enabled", [VERSIONING_SUSPENDED] = "Suspended"};

s3_code get_versioning(request *r)
{
    bucket_info bucket;
    bucket_rules rules;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(find_rules(r, &bucket, &rules));
    buffer *out = reply_document(r, "VersioningConfiguration");
    if (rules.versioning != VERSIONING_NEVER && rules.versioning < COUNT_OF(states)) {
        xml_word(out, "Status", states[rules.versioning]);
    }
    xml_close(out, "VersioningConfiguration");
    return S3_OK;
}

static bool take_element(void *context, slice path, slice text)
{
    request *r = context;
    for (char i = VERSIONING_ENABLED; slice_is(path, "Status") && i <= VERSIONING_SUSPENDED; i++) {
        if (slice_is(text, states[(size_t)i])) {
            buffer_add_byte(&r->items, i);
            return true;
        }
    }
    if (slice_is(path, "MfaDelete") && slice_is(text, "Disabled")) {
        return true;
    }
    if (!slice_is(path, "Status")) {
        r->code = refuse(r, S3_NotImplemented, "This server does not implement %.*s in versioning",
                         SLICE_ARG(path));
    }
    return false;
}

static s3_code store_versioning(request *r)
{
    bucket_info bucket;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    STORE(transaction_set_versioning(r->context->transaction, &bucket, (uint8_t)r->items.data[0],
                                     &r->error));
    return S3_OK;
}

s3_code put_versioning(request *r)
{
    r->code = S3_MalformedXML;
    if (!xml_parse(buffer_slice(&r->payload.data), "VersioningConfiguration", take_element, r)) {
        return r->code;
    }
    return r->items.size == 1 ? request_then(r, ON_COMMITTER, store_versioning) : S3_MalformedXML;
}

/* ---- Listing ---- */

typedef struct version_page {
    listing listing;
    bucket_info bucket;
    slice key_marker;
    bool starts_in_key; /* the marker's key has versions still to list: those with lower numbers */
    uint64_t marker_number;

    row_walk current;
    row_walk retired;
    buffer previous; /* the key of the row before, listed or not */

    uint64_t count;
    bool truncated;
    buffer last; /* the last entry: a key or a common prefix */
    char last_id[VERSION_ID_BYTES];
    buffer entries;
    buffer groups;
} version_page;

static void add_version(version_page *p, slice key, const object *o, bool is_latest)
{
    buffer *out = &p->entries;
    bool is_marker = o->facts.life.flags & LIFE_MARKER;
    char text[VERSION_ID_BYTES];
    slice id = version_id_format(&o->facts.life, text);
    memcpy(p->last_id, id.data, id.size + 1);
    xml_open(out, is_marker ? "DeleteMarker" : "Version");
    listing_name(&p->listing, out, "Key", key);
    xml_text(out, "VersionId", id);
    xml_flag(out, "IsLatest", is_latest);
    xml_time(out, "LastModified", o->facts.modified_ns);
    xml_owner(out, "Owner");
    if (!is_marker) {
        xml_etag(out, &o->facts.etag);
        xml_number(out, "Size", o->size);
        xml_word(out, "StorageClass", "STANDARD");
    }
    xml_close(out, is_marker ? "DeleteMarker" : "Version");
}

/* Starts both walks at a key, or else at the prefix. A snapshot shows only what was current. */
static s3_code seek(request *r, version_page *p, slice first)
{
    catalog *c = NULL;
    char end[KEY_MAX_BYTES + 2];
    CHECK(request_catalog(r, &c));
    key_range range = key_range_of(p->listing.prefix, false, ROWS_AT_FIRST, end);
    range.first = slice_compare(first, range.first) > 0 ? first : range.first;
    walk_end(&p->current);
    walk_end(&p->retired);
    walk_start(&p->current, c, p->bucket.id, range);
    p->current.scan = catalog_scan;
    walk_start(&p->retired, c, area_id(p->bucket.id, AREA_VERSIONS), range);
    STORE(walk_next(&p->current, &r->error));
    if (!id_is_snapshot(p->bucket.id)) {
        STORE(walk_next(&p->retired, &r->error));
    }
    return S3_OK;
}

static s3_code seek_past(request *r, version_page *p, slice passed, bool is_group)
{
    char first[KEY_MAX_BYTES + 2];
    return seek(r, p, key_range_of(passed, !is_group, 0, first).end);
}

/* A null version that has been deleted since has no place, so all that remain of its key follow. */
static s3_code seek_marker(request *r, version_page *p)
{
    slice id = request_parameter(r, "version-id-marker");
    slice key = {p->key_marker.data, MIN(p->key_marker.size, KEY_MAX_BYTES)};
    slice group = listing_group(&p->listing, key);
    lifetime marker;
    if (id.size > 0 && (key.size == 0 || !version_id_parse(id, &marker))) {
        return refuse(r, S3_InvalidArgument, "Invalid version id marker, or no key marker with it");
    }
    if (key.size == 0) {
        return seek(r, p, key);
    }
    if (id.size == 0 || group.size > 0 || id_is_snapshot(p->bucket.id)) {
        return seek_past(r, p, group.size > 0 ? group : key, group.size > 0);
    }
    p->starts_in_key = true;
    p->marker_number = marker.version;
    if (!(marker.flags & LIFE_HAS_ID)) {
        object o;
        bool found = false;
        CHECK(find_version(r, &p->bucket, key, id, &o, &found));
        p->marker_number = found ? o.facts.life.version : UINT64_MAX;
    }
    return seek(r, p, key);
}

static s3_code take_row(request *r, version_page *p)
{
    const listing *l = &p->listing;
    row_walk *least = walk_least(&p->current, &p->retired);
    const object *o = least->row;
    slice key = key_without_suffix(o->key);
    bool is_latest = !slice_equal(key, buffer_slice(&p->previous));
    buffer_set(&p->previous, key);
    if (p->starts_in_key && slice_equal(key, p->key_marker) &&
        o->facts.life.version >= p->marker_number) {
        STORE(walk_next(least, &r->error));
        return S3_OK;
    }
    p->truncated = p->count == l->most || p->entries.size + p->groups.size > l->most_bytes;
    if (p->truncated) {
        return S3_OK;
    }
    p->count++;
    slice group = listing_group(l, key);
    buffer_set(&p->last, group.size > 0 ? group : key);
    if (p->last.failed || p->previous.failed) {
        return S3_SlowDown;
    }
    if (group.size > 0) {
        p->last_id[0] = '\0';
        listing_add_group(l, &p->groups, group);
        return seek_past(r, p, buffer_slice(&p->last), true);
    }
    add_version(p, key, o, is_latest);
    STORE(walk_next(least, &r->error));
    return S3_OK;
}

static s3_code fill_page(request *r, version_page *p)
{
    bucket_rules rules;
    CHECK(listing_begin(r, "max-keys", &p->listing));
    CHECK(find_bucket(r, r->name.bucket, &p->bucket));
    CHECK(find_rules(r, &p->bucket, &rules));
    /* What has been deleted from a public bucket is no longer public. */
    if (rules.versioning != VERSIONING_NEVER &&
        !key_allows(r->key, RIGHT_READ, (url){r->name.bucket, p->listing.prefix}, true)) {
        return S3_AccessDenied;
    }
    if (p->listing.most == 0 || p->listing.prefix.size > KEY_MAX_BYTES) {
        return S3_OK;
    }
    CHECK(seek_marker(r, p));
    while (!p->truncated && (p->current.row || p->retired.row)) {
        CHECK(take_row(r, p));
    }
    return S3_OK;
}

static void reply_page(request *r, const version_page *p)
{
    buffer *out = reply_document(r, "ListVersionsResult");
    xml_text(out, "Name", r->name.bucket);
    listing_describe(&p->listing, out, "MaxKeys");
    listing_name(&p->listing, out, "KeyMarker", p->key_marker);
    xml_text(out, "VersionIdMarker", request_parameter(r, "version-id-marker"));
    if (p->truncated) {
        listing_name(&p->listing, out, "NextKeyMarker", buffer_slice(&p->last));
        xml_word(out, "NextVersionIdMarker", p->last_id[0] ? p->last_id : "null");
    }
    xml_flag(out, "IsTruncated", p->truncated);
    buffer_add(out, buffer_slice(&p->entries));
    buffer_add(out, buffer_slice(&p->groups));
    xml_close(out, "ListVersionsResult");
    out->failed |= p->entries.failed || p->groups.failed;
    request_charge(r, out->capacity);
}

s3_code list_versions(request *r)
{
    version_page p = {.key_marker = request_parameter(r, "key-marker")};
    s3_code code = fill_page(r, &p);
    if (code == S3_OK) {
        reply_page(r, &p);
    }
    walk_end(&p.current);
    walk_end(&p.retired);
    buffer *all[] = {&p.previous, &p.last, &p.entries, &p.groups};
    for (size_t i = 0; i < COUNT_OF(all); i++) {
        buffer_free(all[i]);
    }
    return code;
}
