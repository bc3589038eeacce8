#include "server/ops/complete.h"

#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/conditions.h"
#include "server/ops/uploads.h"

#include <ctype.h>

#define PART_MIN_BYTES (5 * MIB)

/* A part as the client lists it. They go to `r->items`. */
typedef struct listed_part {
    uint64_t number;
    bool has_etag;
    bool garbled; /* its ETag or checksum can be no part's */
    uint8_t md5[DIGEST_BYTES];
    checksum sum;
} listed_part;

typedef struct part_list {
    buffer *parts;
    listed_part next;
} part_list;

/* The object, as it is put together. */
typedef struct assembly {
    object_checksum plan;
    object_checksum claimed;
    uint64_t size;
    hasher md5s;
    hasher sums;
    buffer extents;
    buffer parts;
} assembly;

static slice without_padding(slice text)
{
    while (text.size > 0 && (isspace((uint8_t)text.data[0]) || text.data[0] == '"')) {
        text = slice_from(text, 1);
    }
    while (text.size > 0 &&
           (isspace((uint8_t)text.data[text.size - 1]) || text.data[text.size - 1] == '"')) {
        text.size--;
    }
    return text;
}

static bool take_element(void *context, slice path, slice text)
{
    part_list *list = context;
    listed_part *part = &list->next;
    checksum_kind kind = checksum_kind_of(path, "Part/Checksum");
    text = without_padding(text);
    if (slice_is(path, "Part/PartNumber")) {
        return text_number(text, &part->number);
    }
    if (slice_is(path, "Part/ETag")) {
        part->has_etag = true;
        part->garbled |= !hex_decode(text, part->md5, DIGEST_BYTES);
    } else if (kind != CHECKSUM_NONE && text.size > 0) {
        part->garbled |= !checksum_decode(kind, text, &part->sum);
    } else if (slice_is(path, "Part")) {
        bool whole = part->number > 0 && part->has_etag;
        buffer_append(list->parts, part, sizeof *part);
        *part = (listed_part){.number = 0};
        return whole && BUFFER_COUNT(*list->parts, listed_part) <= PARTS_MAX;
    }
    return slice_starts_with(path, slice_of("Part/"));
}

/* Reads the checksum that the client expects, and settles which one the object gets. */
static s3_code take_claim(request *r, assembly *a)
{
    for (const field *f = r->headers; f < r->headers + r->header_count; f++) {
        checksum_kind kind = checksum_kind_of(f->name, CHECKSUM_HEADER_PREFIX);
        slice count = f->value;
        if (kind != CHECKSUM_NONE &&
            !checksum_decode(kind, text_cut(&count, '-'), &a->claimed.sum)) {
            return refuse(r, S3_BadDigest, "Value for %s header is invalid.",
                          checksum_kinds[kind].header);
        }
        if (kind != CHECKSUM_NONE) {
            a->claimed.composite = count.size > 0 || !checksum_kinds[kind].polynomial;
        }
    }
    if (a->plan.sum.kind == CHECKSUM_NONE) {
        a->plan =
            (object_checksum){.sum.kind = a->claimed.sum.kind, .composite = a->claimed.composite};
    }
    slice type = request_header(r, "x-amz-checksum-type");
    if (type.data && a->plan.sum.kind && !text_matches(type, checksum_type(&a->plan))) {
        return refuse(r, S3_BadDigest, "The upload was created using the %s checksum mode.",
                      checksum_type(&a->plan));
    }
    return S3_OK;
}

/* The part's checksum of the kind that the object needs. */
static s3_code checksum_of_part(request *r, const assembly *a, const object *part, checksum *sum)
{
    checksum_kind kind = a->plan.sum.kind;
    *sum = kind == CHECKSUM_CRC32C ? checksum_of_crc(kind, extents_crc(part->extents))
           : kind                  ? metadata_checksum(part->facts.metadata).sum
                                   : (checksum){0};
    return sum->kind == kind ? S3_OK
                             : refuse(r, S3_InvalidRequest,
                                      "The upload was not created with the %s checksum algorithm.",
                                      checksum_kinds[kind].name);
}

static s3_code add_part(request *r, assembly *a, const listed_part *listed, bool is_last)
{
    char key[SYSTEM_KEY_BYTES];
    object part;
    bool found = false;
    slice name =
        part_key(key, request_parameter(r, "uploadId"), MIN(listed->number, PARTS_MAX + 1));
    CHECK(find_system_row(r, name, &part, &found));
    checksum stored = found ? metadata_checksum(part.facts.metadata).sum : (checksum){0};
    if (!found || listed->garbled ||
        memcmp(part.facts.etag.digest, listed->md5, DIGEST_BYTES) != 0 ||
        (listed->sum.kind != CHECKSUM_NONE && !checksum_equal(&listed->sum, &stored))) {
        xml_number(&r->reply.details, "PartNumber", listed->number);
        return S3_InvalidPart;
    }
    if (!is_last && part.size < PART_MIN_BYTES) {
        xml_number(&r->reply.details, "ProposedSize", part.size);
        xml_number(&r->reply.details, "MinSizeAllowed", PART_MIN_BYTES);
        xml_number(&r->reply.details, "PartNumber", listed->number);
        return S3_EntityTooSmall;
    }
    checksum sum;
    CHECK(checksum_of_part(r, a, &part, &sum));
    if (a->plan.composite) {
        hasher_add(&a->sums, checksum_bytes(&sum));
    } else if (sum.kind != CHECKSUM_NONE) {
        checksum_join(&a->plan.sum, &sum, part.size);
    }
    hasher_add(&a->md5s, (slice){(const char *)listed->md5, DIGEST_BYTES});
    buffer_add(&a->extents, part.extents);
    part_encode(&a->parts, part.size, &sum);
    a->size += part.size;
    return S3_OK;
}

static s3_code assemble(request *r, assembly *a, etag *tag)
{
    size_t count = BUFFER_COUNT(r->items, listed_part);
    CHECK(take_claim(r, a));
    hasher_start(&a->md5s, CHECKSUM_MD5);
    hasher_start(&a->sums, a->plan.sum.kind);
    for (size_t i = 0; i < count; i++) {
        CHECK(add_part(r, a, &BUFFER_ITEMS(r->items, listed_part)[i], i + 1 == count));
    }
    checksum md5;
    if (!hasher_finish(&a->md5s, &md5) || a->extents.failed || a->parts.failed ||
        (a->plan.composite && !hasher_finish(&a->sums, &a->plan.sum))) {
        return S3_InternalError;
    }
    memcpy(tag->digest, md5.bytes, DIGEST_BYTES);
    tag->parts = (uint32_t)count;
    if (a->claimed.sum.kind != CHECKSUM_NONE && !checksum_equal(&a->claimed.sum, &a->plan.sum)) {
        return refuse(r, S3_BadDigest,
                      "The %s you specified did not match the calculated checksum.",
                      checksum_kinds[a->claimed.sum.kind].name);
    }
    uint64_t size = a->size;
    CHECK(request_number(r, request_header(r, "x-amz-mp-object-size"), "object size", &size));
    return size == a->size ? S3_OK
                           : refuse(r, S3_InvalidRequest,
                                    "The provided 'x-amz-mp-object-size' header value does not "
                                    "match what was computed");
}

static void reply_result(request *r, const object_facts *facts)
{
    object_checksum c = metadata_checksum(facts->metadata);
    buffer *out = reply_document(r, "CompleteMultipartUploadResult");
    xml_open(out, "Location");
    buffer_add_text(out, r->service->options.tls_cert ? "https://" : "http://");
    slice host = request_header(r, "host");
    xml_escape(out, text_is_utf8(host) ? host : slice_of(""));
    xml_escape(out, r->path);
    xml_close(out, "Location");
    xml_text(out, "Bucket", r->name.bucket);
    xml_key(out, r->name.key);
    xml_etag(out, &facts->etag);
    if (c.sum.kind != CHECKSUM_NONE) {
        xml_checksum(out, &c, facts->etag.parts);
        xml_word(out, "ChecksumType", checksum_type(&c));
    }
    xml_close(out, "CompleteMultipartUploadResult");
}

/* A client that lost the answer asks again, and gets the same one. */
static s3_code complete_again(request *r, const bucket_info *bucket)
{
    object o;
    bool found = false;
    slice id = request_parameter(r, "uploadId");
    CHECK(find_object(r, bucket, r->name.key, &o, &found));
    if (!found || id.size == 0 ||
        !slice_equal(metadata_value(o.facts.metadata, ENTRY_UPLOAD), id)) {
        return fail_no_upload(r);
    }
    reply_version_id(r, "x-amz-version-id", &o.facts.life);
    reply_result(r, &o.facts);
    return S3_OK;
}

static s3_code replace_upload(request *r, assembly *a)
{
    bucket_info bucket;
    object upload;
    bool found = false;
    CHECK(find_bucket(r, r->name.bucket, &bucket));
    CHECK(find_upload(r, &upload, &found));
    if (!found) {
        return complete_again(r, &bucket);
    }
    a->plan = metadata_checksum(upload.facts.metadata);
    metadata_add_some(&r->metadata, upload.facts.metadata,
                      ~(ENTRIES(ENTRY_KEY) | ENTRIES(ENTRY_CHECKSUM)));
    object_facts facts = {0};
    CHECK(assemble(r, a, &facts.etag));
    CHECK(check_replace(r, &bucket));
    metadata_add_checksum(&r->metadata, &a->plan);
    metadata_add(&r->metadata, ENTRY_PARTS, slice_of(""), buffer_slice(&a->parts));
    metadata_add(&r->metadata, ENTRY_UPLOAD, slice_of(""), request_parameter(r, "uploadId"));
    CHECK(store_object(r, buffer_slice(&a->extents), &facts));
    CHECK(end_upload(r, a->size));
    reply_result(r, &facts);
    return S3_OK;
}

static s3_code commit_upload(request *r)
{
    assembly a = {0};
    s3_code code = replace_upload(r, &a);
    hasher_close(&a.md5s);
    hasher_close(&a.sums);
    buffer_free(&a.extents);
    buffer_free(&a.parts);
    return code;
}

s3_code complete_upload(request *r)
{
    part_list list = {.parts = &r->items};
    bool sound =
        xml_parse(buffer_slice(&r->payload.data), "CompleteMultipartUpload", take_element, &list);
    if (r->items.failed || !request_charge(r, r->items.capacity)) {
        return S3_SlowDown;
    }
    if (!sound || r->items.size == 0) {
        return S3_MalformedXML;
    }
    const listed_part *parts = BUFFER_ITEMS(r->items, listed_part);
    for (size_t i = 1; i < BUFFER_COUNT(r->items, listed_part); i++) {
        if (parts[i].number <= parts[i - 1].number) {
            return S3_InvalidPartOrder;
        }
    }
    return commit_one(r, commit_upload);
}
