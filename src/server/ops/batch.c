#include "server/ops/batch.h"

#include "base/clock.h"
#include "base/crc32c.h"
#include "base/text.h"
#include "s3/protocol/packed.h"
#include "s3/protocol/window.h"
#include "server/http/content.h"
#include "server/http/reply.h"
#include "server/ops/conditions.h"
#include "server/ops/rows.h"
#include "server/ops/tar.h"
#include "server/rdma/requests.h"

#include <stdlib.h>

#define BATCH_MAX_ITEMS 50000
#define LINE_MAX_BYTES (8 * KIB)
#define ERROR_FOLDER "__error__/"

typedef struct item {
    slice key;
    slice etag; /* its data is NULL for any */
    bool has_range;
    byte_range range;
} item;

typedef struct batch {
    bucket_info bucket;
    bool is_public;
    tar *tar;
} batch;

static bool read_item(json_t *value, item *wanted)
{
    const char *range = NULL;
    const char *tag = NULL;
    *wanted = (item){.key = {json_string_value(value), json_string_length(value)}};
    if (!json_is_string(value) &&
        json_unpack(value, "{s:s%, s?s, s?s !}", "key", &wanted->key.data, &wanted->key.size,
                    "range", &range, "etag", &tag) != 0) {
        return false;
    }
    wanted->has_range = range;
    wanted->etag = tag ? slice_of(tag) : (slice){0};
    return wanted->key.size > 0 && wanted->key.size <= KEY_MAX_BYTES &&
           (!range || range_decode(slice_of(range), &wanted->range));
}

/* A refusal of this one object is `*verdict`. */
static s3_code find_item(request *r, const batch *b, const item *wanted, object *o,
                         s3_code *verdict)
{
    bool by_key = key_allows(r->key, RIGHT_READ, (url){r->name.bucket, wanted->key}, false);
    bool found = false;
    if (!by_key) {
        CHECK(bucket_policy_allows(r, &b->bucket, PUBLIC_READ, (url){r->name.bucket, wanted->key},
                                   &by_key));
    }
    *verdict = S3_AccessDenied;
    if (!by_key && !b->is_public) {
        return S3_OK;
    }
    CHECK(find_object(r, &b->bucket, wanted->key, o, &found));
    if (!found) {
        *verdict = S3_NoSuchKey;
    } else if (by_key || !metadata_value(o->facts.metadata, ENTRY_ACL).data) {
        bool same = !wanted->etag.data || etag_is_listed(wanted->etag, &o->facts.etag);
        *verdict = same ? S3_OK : S3_PreconditionFailed;
    }
    return S3_OK;
}

static s3_code add_item(request *r, batch *b, const item *wanted)
{
    object o = {0};
    s3_code verdict = S3_OK;
    CHECK(find_item(r, b, wanted, &o, &verdict));
    uint64_t first = 0;
    uint64_t size = o.size;
    if (verdict == S3_OK && wanted->has_range &&
        !range_resolve(wanted->range, o.size, &first, &size)) {
        verdict = S3_InvalidRange;
    }
    if (verdict != S3_OK) {
        buffer_clear(&r->items);
        buffer_printf(&r->items, ERROR_FOLDER "%s/%.*s", s3_errors[verdict].name,
                      SLICE_ARG(wanted->key));
        return !r->items.failed && tar_add(b->tar, buffer_slice(&r->items), 0, 0) ? S3_OK
                                                                                  : S3_SlowDown;
    }
    STORE(stream_add(&r->reply.stream, &r->service->files, &r->context->reader, &o, first, size,
                     &r->error));
    return tar_add(b->tar, wanted->key, size, o.facts.modified_ns / NS_PER_S) ? S3_OK : S3_SlowDown;
}

static s3_code add_line(request *r, batch *b, slice line, size_t number)
{
    json_t *value = line.size <= LINE_MAX_BYTES
                        ? json_loadb(line.data, line.size, JSON_DECODE_ANY, NULL)
                        : NULL;
    item wanted;
    s3_code code = read_item(value, &wanted)
                       ? add_item(r, b, &wanted)
                       : refuse(r, S3_InvalidArgument,
                                "Line %zu of the batch must be a key of 1 to %d bytes in JSON, as "
                                "\"a/b.jpg\", or {\"key\": \"a/b.jpg\", \"range\": \"bytes=0-99\", "
                                "\"etag\": \"...\"}, where only the key is required",
                                number, KEY_MAX_BYTES);
    json_decref(value);
    return code;
}

static tw_status fill_from_tar(request *r, char *to, size_t size, size_t *got)
{
    return tar_read(r->state, &r->reply.stream, &r->context->reader, to, size, got, &r->error);
}

static void free_tar(void *state)
{
    tar_close(state);
}

static s3_code read_as_tar(request *r, batch *b)
{
    tar_close(r->state);
    b->tar = r->state = tar_open();
    r->free_state = free_tar;
    if (!b->tar) {
        return S3_SlowDown;
    }
    slice rest = buffer_slice(&r->payload.data);
    text_skip(&rest, "\xef\xbb\xbf");
    size_t count = 0;
    for (size_t number = 1; rest.size > 0; number++) {
        slice line = text_trim(text_cut(&rest, '\n'));
        if (line.size == 0 || slice_is(line, "\r")) {
            continue;
        }
        if (++count > BATCH_MAX_ITEMS) {
            return refuse(r, S3_InvalidArgument, "A batch has at most %d lines", BATCH_MAX_ITEMS);
        }
        CHECK(add_line(r, b, line, number));
    }
    if (!request_charge(r, tar_memory(b->tar) + r->reply.stream.pieces.capacity)) {
        return S3_SlowDown;
    }
    reply_header_word(r, "Content-Type", "application/x-tar");
    return content_begin(r, tar_size(b->tar), fill_from_tar);
}

typedef struct trailer {
    uint32_t crc; /* the register, after the bytes so far */
    size_t sent;
} trailer;

static tw_status fill_packed(request *r, char *to, size_t size, size_t *got)
{
    stream *s = &r->reply.stream;
    trailer *t = r->state;
    size_t wanted = s->left > size ? stream_round(s, size) : s->left;
    tw_status status = stream_read(s, &r->context->reader, to, wanted, got, &r->error);
    t->crc = crc32c_feed(t->crc, to, *got);
    for (; s->left == 0 && *got < size && t->sent < sizeof t->crc; t->sent++) {
        to[(*got)++] = (char)(~t->crc >> 8 * t->sent);
    }
    return status;
}

static s3_code add_packed_item(request *r, const batch *b, const packed_item *wanted)
{
    object o = {0};
    s3_code verdict = S3_OK;
    CHECK(find_item(r, b, &(item){wanted->key, wanted->etag}, &o, &verdict));
    CHECK(verdict);
    if (wanted->first > o.size || wanted->size > o.size - wanted->first) {
        return S3_InvalidRange;
    }
    STORE(stream_add(&r->reply.stream, &r->service->files, &r->context->reader, &o, wanted->first,
                     wanted->size, &r->error));
    return S3_OK;
}

static s3_code read_packed(request *r, const batch *b)
{
    free(r->state);
    trailer *t = r->state = malloc(sizeof *t);
    r->free_state = free;
    if (!t) {
        return S3_SlowDown;
    }
    *t = (trailer){CRC32C_START, 0};
    cursor body = {buffer_slice(&r->payload.data), false};
    for (size_t count = 1; body.rest.size > 0; count++) {
        packed_item wanted = packed_take(&body);
        if (body.failed || count > BATCH_MAX_ITEMS || wanted.key.size - 1 >= KEY_MAX_BYTES) {
            return refuse(r, S3_InvalidArgument, "Item %zu of the batch is malformed, or past %d",
                          count, BATCH_MAX_ITEMS);
        }
        CHECK(add_packed_item(r, b, &wanted));
    }
    if (!request_charge(r, r->reply.stream.pieces.capacity)) {
        return S3_SlowDown;
    }
    if (request_parameter(r, RDMA_PARAMETER).data) {
        return send_by_rdma(r);
    }
    reply_header_word(r, "Content-Type", PACKED_TYPE);
    return content_begin(r, r->reply.stream.left + sizeof t->crc, fill_packed);
}

s3_code read_batch(request *r)
{
    reply_clear(&r->reply);
    batch b = {0};
    CHECK(find_bucket(r, r->name.bucket, &b.bucket));
    CHECK(bucket_is_public(r, &b.bucket, &b.is_public));
    bool packed = slice_is(request_header(r, "content-type"), PACKED_TYPE) ||
                  request_parameter(r, RDMA_PARAMETER).data;
    return packed ? read_packed(r, &b) : read_as_tar(r, &b);
}
