#include "server/ops/metadata.h"

#include "base/text.h"
#include "server/http/reply.h"

void metadata_add_checksum(buffer *metadata, const object_checksum *c)
{
    if (c->sum.kind != CHECKSUM_NONE) {
        const char name[] = {(char)c->sum.kind, (char)c->composite};
        metadata_add(metadata, ENTRY_CHECKSUM, (slice){name, sizeof name}, checksum_bytes(&c->sum));
    }
}

object_checksum metadata_checksum(slice metadata)
{
    object_checksum c = {0};
    field entry;
    if (metadata_next(metadata, ENTRY_CHECKSUM, &(size_t){0}, &entry) && entry.name.size == 2 &&
        (uint8_t)entry.name.data[0] <= CHECKSUM_SHA256) {
        c.sum.kind = (checksum_kind)entry.name.data[0];
        c.composite = entry.name.data[1];
        memcpy(c.sum.bytes, entry.value.data, MIN(entry.value.size, CHECKSUM_MAX_BYTES));
    }
    return c;
}

object_checksum checksum_of_object(const object *o)
{
    object_checksum c = metadata_checksum(o->facts.metadata);
    if (c.sum.kind == CHECKSUM_NONE) {
        c.sum = checksum_of_crc(CHECKSUM_CRC32C, extents_crc(o->extents));
    }
    return c;
}

static void add_checksum_text(buffer *out, const object_checksum *c, uint32_t parts)
{
    base64_encode(out, checksum_bytes(&c->sum));
    if (c->composite && parts > 0) {
        buffer_printf(out, "-%u", parts);
    }
}

void reply_header_checksum(request *r, const object_checksum *c, uint32_t parts)
{
    if (c->sum.kind != CHECKSUM_NONE) {
        slice name = slice_of(checksum_kinds[c->sum.kind].header);
        add_checksum_text(reply_header_begin(r, name), c, parts);
        reply_header_end(r);
    }
}

void xml_checksum(buffer *out, const object_checksum *c, uint32_t parts)
{
    if (c->sum.kind != CHECKSUM_NONE) {
        xml_open(out, checksum_kinds[c->sum.kind].element);
        add_checksum_text(out, c, parts);
        xml_close(out, checksum_kinds[c->sum.kind].element);
    }
}

void part_encode(buffer *parts, uint64_t size, const checksum *sum)
{
    buffer_put_varint(parts, size);
    buffer_add(parts, checksum_bytes(sum));
}

bool part_next(slice *parts, checksum_kind kind, object_part *part)
{
    if (parts->size == 0) {
        return false;
    }
    cursor c = {*parts, false};
    part->first += part->size;
    part->size = cursor_varint(&c);
    part->sum.kind = kind;
    cursor_copy(&c, part->sum.bytes, checksum_kinds[kind].size);
    *parts = c.rest;
    return !c.failed;
}

/* A name from a query can hold anything. */
static bool is_token(slice name)
{
    for (size_t i = 0; i < name.size; i++) {
        char c = name.data[i];
        if (c <= ' ' || c > '~' || strchr("\"(),/:;<=>?@[\\]{}", c)) {
            return false;
        }
    }
    return true;
}

/* Joins the values of all headers with the first one's name. False if it is not the first. */
static bool join_values(const request *r, const field *first, buffer *joined)
{
    buffer_clear(joined);
    for (const field *f = r->headers; f < r->headers + r->header_count; f++) {
        if (slice_equal(f->name, first->name)) {
            if (f < first) {
                return false;
            }
            buffer_append(joined, ",", f > first);
            buffer_add(joined, f->value);
        }
    }
    return true;
}

/* That coding is the request's, not the object's. */
static void drop_aws_chunked(buffer *codings)
{
    slice rest = buffer_slice(codings);
    codings->size = 0;
    while (rest.size > 0) {
        slice coding = text_cut(&rest, ',');
        if (!text_matches(text_trim(coding), "aws-chunked")) {
            buffer_append(codings, ",", codings->size > 0);
            memmove(codings->data + codings->size, coding.data, coding.size);
            codings->size += coding.size;
        }
    }
}

static s3_code take_headers(request *r, buffer *value)
{
    for (const field *f = r->headers; f < r->headers + r->header_count; f++) {
        const char *standard = metadata_standard_header(f->name);
        bool users = slice_starts_with(f->name, slice_of(USER_HEADER_PREFIX));
        if ((!standard && !users) || !join_values(r, f, value)) {
            continue;
        }
        if (slice_is(f->name, "content-encoding")) {
            drop_aws_chunked(value);
        }
        slice text = text_trim(buffer_slice(value));
        if (!is_token(f->name) || !is_header_value(text)) {
            return refuse(r, S3_InvalidArgument, "%.*s has a character that no header may have",
                          SLICE_ARG(f->name));
        }
        if (users || text.size > 0) {
            metadata_add(&r->metadata, ENTRY_HEADER, standard ? slice_of(standard) : f->name, text);
        }
    }
    size_t limit = metadata_header_limit_passed(buffer_slice(&r->metadata));
    if (limit != 0) {
        xml_number(&r->reply.details, "MaxSizeAllowed", limit);
        return S3_MetadataTooLarge;
    }
    return value->failed ? S3_SlowDown : S3_OK;
}

s3_code metadata_take_headers(request *r)
{
    buffer value = {0};
    s3_code code = take_headers(r, &value);
    buffer_free(&value);
    return code;
}
