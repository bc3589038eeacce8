#include "server/ops/list_uploads.h"

#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/listing.h"
#include "server/ops/uploads.h"

#include <stdlib.h>

#define ROWS_AT_ONCE 256

typedef struct entry {
    buffer name;               /* a key, or a common prefix */
    char id[UPLOAD_ID_DIGITS]; /* zeros for a common prefix */
    buffer xml;
} entry;

typedef struct upload_page {
    listing listing;
    slice key_marker;
    slice id_marker;
    catalog_rows found;
    buffer entries; /* in order, and at most one more than the page takes */
} upload_page;

/* The elements that both listings have for an upload. */
static void xml_upload_facts(buffer *out, const object *upload)
{
    object_checksum plan = metadata_checksum(upload->facts.metadata);
    xml_owner(out, "Initiator");
    xml_owner(out, "Owner");
    xml_word(out, "StorageClass", "STANDARD");
    if (plan.sum.kind != CHECKSUM_NONE) {
        xml_word(out, "ChecksumAlgorithm", checksum_kinds[plan.sum.kind].name);
        xml_word(out, "ChecksumType", checksum_type(&plan));
    }
}

static int compare(const entry *e, slice name, const char *id)
{
    int order = slice_compare(buffer_slice(&e->name), name);
    return order ? order : memcmp(e->id, id, UPLOAD_ID_DIGITS);
}

static void entry_free(entry *e)
{
    buffer_free(&e->name);
    buffer_free(&e->xml);
}

/* NULL if it is there already, or would fall off the page. */
static entry *insert(upload_page *p, slice name, const char *id)
{
    size_t count = BUFFER_COUNT(p->entries, entry);
    entry *entries = BUFFER_ITEMS(p->entries, entry);
    size_t at = count;
    while (at > 0 && compare(&entries[at - 1], name, id) > 0) {
        at--;
    }
    if (at > p->listing.most || (at > 0 && compare(&entries[at - 1], name, id) == 0)) {
        return NULL;
    }
    if (count > p->listing.most) {
        entry_free(&entries[--count]);
    }
    memmove(&entries[at + 1], &entries[at], (count - at) * sizeof(entry));
    p->entries.size = (count + 1) * sizeof(entry);
    entries[at] = (entry){0};
    buffer_add(&entries[at].name, name);
    memcpy(entries[at].id, id, UPLOAD_ID_DIGITS);
    return &entries[at];
}

static tw_status consider(void *context, const object *upload, tw_error *error)
{
    upload_page *p = context;
    const listing *l = &p->listing;
    slice key = metadata_value(upload->facts.metadata, ENTRY_KEY);
    slice id = upload_id_of(upload->key);
    slice group = listing_group(l, key);
    int order = slice_compare(group.size ? group : key, p->key_marker);
    if (order == 0 && group.size == 0 && p->id_marker.size > 0) {
        order = slice_compare(id, p->id_marker);
    }
    entry *e = order <= 0 || !slice_starts_with(key, l->prefix) ? NULL
               : group.size ? insert(p, group, (char[UPLOAD_ID_DIGITS]){0})
                            : insert(p, key, id.data);
    if (e && group.size) {
        listing_add_group(l, &e->xml, group);
    } else if (e) {
        xml_open(&e->xml, "Upload");
        listing_name(l, &e->xml, "Key", key);
        xml_text(&e->xml, "UploadId", id);
        xml_upload_facts(&e->xml, upload);
        xml_time(&e->xml, "Initiated", upload->facts.modified_ns);
        xml_close(&e->xml, "Upload");
    }
    return e && (e->xml.failed || e->name.failed) ? fail_memory(error) : TW_OK;
}

static s3_code fill_page(request *r, upload_page *p)
{
    bucket_info bucket;
    catalog *c = NULL;
    CHECK(listing_begin(r, "max-uploads", &p->listing));
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(request_catalog(r, &c));
    if (!buffer_reserve(&p->entries, (p->listing.most + 1) * sizeof(entry))) {
        return S3_SlowDown;
    }
    char text[SYSTEM_KEY_BYTES];
    slice prefix = upload_key(text, &bucket, slice_of(""));
    for (slice after = {0};; after = rows_last_key(&p->found)) {
        STORE(system_scan(c, prefix, after, ROWS_AT_ONCE, &p->found, &r->error));
        STORE(rows_visit(&p->found, consider, p, &r->error));
        if (p->found.count < ROWS_AT_ONCE) {
            return S3_OK;
        }
    }
}

static void reply_page(request *r, const upload_page *p)
{
    const listing *l = &p->listing;
    const entry *entries = BUFFER_ITEMS(p->entries, entry);
    size_t count = MIN(BUFFER_COUNT(p->entries, entry), l->most);
    buffer *out = reply_document(r, "ListMultipartUploadsResult");
    xml_text(out, "Bucket", r->name.bucket);
    listing_name(l, out, "KeyMarker", p->key_marker);
    xml_text(out, "UploadIdMarker", p->id_marker);
    listing_describe(l, out, "MaxUploads");
    if (count > 0) {
        const entry *last = &entries[count - 1];
        listing_name(l, out, "NextKeyMarker", buffer_slice(&last->name));
        xml_text(out, "NextUploadIdMarker", (slice){last->id, last->id[0] ? UPLOAD_ID_DIGITS : 0});
    }
    xml_flag(out, "IsTruncated", count > 0 && BUFFER_COUNT(p->entries, entry) > count);
    /* Some clients take only a list whose elements follow each other. */
    for (int groups = 0; groups <= 1; groups++) {
        for (const entry *e = entries; e < entries + count; e++) {
            buffer_add(out, (e->id[0] == 0) == groups ? buffer_slice(&e->xml) : slice_of(""));
        }
    }
    xml_close(out, "ListMultipartUploadsResult");
    request_charge(r, out->capacity);
}

s3_code list_uploads(request *r)
{
    upload_page p = {.key_marker = request_parameter(r, "key-marker"),
                     .id_marker = request_parameter(r, "upload-id-marker")};
    s3_code code = fill_page(r, &p);
    if (code == S3_OK) {
        reply_page(r, &p);
    }
    for (size_t i = 0; i < BUFFER_COUNT(p.entries, entry); i++) {
        entry_free(&BUFFER_ITEMS(p.entries, entry)[i]);
    }
    buffer_free(&p.entries);
    buffer_free(&p.found.data);
    return code;
}

static s3_code add_parts(request *r, const catalog_rows *found, uint64_t most, uint64_t *last)
{
    buffer *out = &r->reply.body;
    cursor c = {buffer_slice(&found->data), false};
    for (uint64_t i = 0; i < MIN(most, (uint64_t)found->count); i++) {
        object part;
        STORE(rows_next(&c, &part, &r->error));
        const char *slash = memrchr(part.key.data, '/', part.key.size);
        text_number(slice_from(part.key, (size_t)(slash + 1 - part.key.data)), last);
        object_checksum sum = metadata_checksum(part.facts.metadata);
        xml_open(out, "Part");
        xml_number(out, "PartNumber", *last);
        xml_time(out, "LastModified", part.facts.modified_ns);
        xml_etag(out, &part.facts.etag);
        xml_number(out, "Size", part.size);
        xml_checksum(out, &sum, 0);
        xml_close(out, "Part");
    }
    return S3_OK;
}

s3_code list_parts(request *r)
{
    listing l;
    object upload;
    catalog *c = NULL;
    uint64_t marker = 0;
    slice id = request_parameter(r, "uploadId");
    CHECK(listing_begin(r, "max-parts", &l));
    CHECK(request_number(r, request_parameter(r, "part-number-marker"), "part-number-marker",
                         &marker));
    CHECK(require_upload(r, &upload));
    CHECK(request_catalog(r, &c));

    buffer *out = reply_document(r, "ListPartsResult");
    xml_text(out, "Bucket", r->name.bucket);
    xml_key(out, r->name.key);
    xml_text(out, "UploadId", id);
    xml_upload_facts(out, &upload);
    xml_number(out, "PartNumberMarker", marker);
    xml_number(out, "MaxParts", l.asked);

    char prefix[SYSTEM_KEY_BYTES];
    char after[SYSTEM_KEY_BYTES];
    catalog_rows found = {0};
    tw_status status =
        system_scan(c, part_key(prefix, id, 0), part_key(after, id, MIN(marker, PARTS_MAX)),
                    (int64_t)l.most + 1, &found, &r->error);
    r->items = found.data;
    STORE(status);
    CHECK(add_parts(r, &found, l.most, &marker));
    xml_number(out, "NextPartNumberMarker", marker);
    xml_flag(out, "IsTruncated", l.most > 0 && (uint64_t)found.count > l.most);
    xml_close(out, "ListPartsResult");
    request_charge(r, out->capacity + r->items.capacity);
    return S3_OK;
}
