#include "server/ops/attributes.h"

#include "base/text.h"
#include "server/http/reply.h"
#include "server/ops/conditions.h"
#include "server/ops/listing.h"
#include "server/ops/rows.h"
#include "store/format/etag.h"

enum {
    ETAG,
    CHECKSUM,
    PARTS,
    STORAGE_CLASS,
    SIZE,
    ATTRIBUTES
};

static s3_code take_wanted(request *r, bool wanted[ATTRIBUTES])
{
    static const char *const names[] = {"ETag", "Checksum", "ObjectParts", "StorageClass",
                                        "ObjectSize"};
    bool any = false;
    for (const field *f = r->headers; f < r->headers + r->header_count; f++) {
        for (slice rest = f->value; slice_is(f->name, "x-amz-object-attributes") && rest.size;) {
            slice name = text_trim(text_cut(&rest, ','));
            size_t i = 0;
            while (i < ATTRIBUTES && !slice_is(name, names[i])) {
                i++;
            }
            if (i == ATTRIBUTES) {
                return refuse(r, S3_InvalidArgument, "Invalid attribute name specified.");
            }
            wanted[i] = any = true;
        }
    }
    return any ? S3_OK
               : refuse(r, S3_InvalidRequest,
                        "The x-amz-object-attributes header specifying the attributes to be "
                        "retrieved is either missing or empty");
}

static s3_code add_parts(request *r, const object *o, slice parts)
{
    uint64_t most = PAGE_MAX_ENTRIES;
    uint64_t marker = 0;
    CHECK(request_number(r, request_header(r, "x-amz-max-parts"), "max-parts", &most));
    CHECK(request_number(r, request_header(r, "x-amz-part-number-marker"), "part-number-marker",
                         &marker));
    uint64_t count = o->facts.etag.parts;
    uint64_t last = MIN(MIN(marker, count) + MIN(most, PAGE_MAX_ENTRIES), count);
    buffer *out = &r->reply.body;
    xml_open(out, "ObjectParts");
    xml_number(out, "PartsCount", count);
    xml_number(out, "PartNumberMarker", marker);
    xml_number(out, "NextPartNumberMarker", last);
    xml_number(out, "MaxParts", most);
    xml_flag(out, "IsTruncated", last < count);
    checksum_kind kind = metadata_checksum(o->facts.metadata).sum.kind;
    object_part part = {0};
    for (uint64_t number = 1; number <= last && part_next(&parts, kind, &part); number++) {
        if (number > marker) {
            xml_open(out, "Part");
            xml_number(out, "PartNumber", number);
            xml_number(out, "Size", part.size);
            xml_checksum(out, &(object_checksum){part.sum, false}, 0);
            xml_close(out, "Part");
        }
    }
    xml_close(out, "ObjectParts");
    return S3_OK;
}

s3_code get_attributes(request *r)
{
    bool wanted[ATTRIBUTES] = {false};
    object o;
    CHECK(take_wanted(r, wanted));
    CHECK(find_readable(r, r->name, &o));
    CHECK(check_read_conditions(r, "", &o, &(bool){false}));
    reply_header_time(r, "Last-Modified", o.facts.modified_ns);
    buffer *out = reply_document(r, "GetObjectAttributesResponse");
    if (wanted[ETAG]) {
        char text[ETAG_TEXT_BYTES];
        etag_format(&o.facts.etag, text);
        xml_word(out, "ETag", text);
    }
    if (wanted[CHECKSUM]) {
        object_checksum c = checksum_of_object(&o);
        xml_open(out, "Checksum");
        xml_checksum(out, &c, o.facts.etag.parts);
        xml_word(out, "ChecksumType", checksum_type(&c));
        xml_close(out, "Checksum");
    }
    slice parts = metadata_value(o.facts.metadata, ENTRY_PARTS);
    if (wanted[PARTS] && parts.data) {
        CHECK(add_parts(r, &o, parts));
    }
    if (wanted[STORAGE_CLASS]) {
        xml_word(out, "StorageClass", "STANDARD");
    }
    if (wanted[SIZE]) {
        xml_number(out, "ObjectSize", o.size);
    }
    xml_close(out, "GetObjectAttributesResponse");
    return S3_OK;
}
