/* POST /bucket?batch: JSON Lines name objects or ranges, and a tar brings them back in that order.
 * All are looked up in one state of the catalog before the first byte goes out. */
#include "base/clock.h"
#include "base/text.h"
#include "server/conditions.h"
#include "server/content.h"
#include "server/operations.h"
#include "server/reply.h"
#include "server/rows.h"
#include "server/tar.h"

#define BATCH_MAX_ITEMS 50000
#define LINE_MAX_BYTES (8 * KIB)
#define ERROR_FOLDER "__error__/"

typedef struct item {
    slice key;
    const char *etag;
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
    *wanted = (item){.key = {json_string_value(value), json_string_length(value)}};
    if (!json_is_string(value) &&
        json_unpack(value, "{s:s%, s?s, s?s !}", "key", &wanted->key.data, &wanted->key.size,
                    "range", &range, "etag", &wanted->etag) != 0) {
        return false;
    }
    wanted->has_range = range;
    return wanted->key.size > 0 && wanted->key.size <= KEY_MAX_BYTES &&
           (!range || range_decode(slice_of(range), &wanted->range));
}

/* A refusal of this one object is `*verdict`. */
static s3_code find_item(request *r, const batch *b, const item *wanted, object *o,
                         s3_code *verdict)
{
    bool by_key = key_allows(r->key, RIGHT_READ, (url){r->name.bucket, wanted->key}, false);
    bool found = false;
    *verdict = S3_AccessDenied;
    if (!by_key && !b->is_public) {
        return S3_OK;
    }
    CHECK(find_object(r, &b->bucket, wanted->key, o, &found));
    if (!found) {
        *verdict = S3_NoSuchKey;
    } else if (by_key || !metadata_value(o->facts.metadata, ENTRY_ACL).data) {
        bool same = !wanted->etag || etag_is_listed(slice_of(wanted->etag), &o->facts.etag);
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
    STORE(stream_add(&r->reply.stream, &r->server->files, &r->runner->reader, &o, first, size,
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
    return tar_read(r->state, &r->reply.stream, &r->runner->reader, to, size, got, &r->error);
}

static void free_tar(void *state)
{
    tar_close(state);
}

s3_code read_batch(request *r)
{
    reply_clear(&r->reply);
    tar_close(r->state);
    batch b = {.tar = r->state = tar_open()};
    r->free_state = free_tar;
    CHECK(b.tar ? find_bucket(r, r->name.bucket, &b.bucket) : S3_SlowDown);
    CHECK(bucket_is_public(r, &b.bucket, &b.is_public));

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
        CHECK(add_line(r, &b, line, number));
    }
    if (!request_charge(r, tar_memory(b.tar) + r->reply.stream.pieces.capacity)) {
        return S3_SlowDown;
    }
    reply_header_word(r, "Content-Type", "application/x-tar");
    return content_begin(r, tar_size(b.tar), fill_from_tar);
}
