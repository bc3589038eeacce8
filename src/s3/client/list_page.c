#include "s3/client/list_page.h"

#include "base/text.h"
#include "s3/protocol/xml.h"

typedef struct list_page {
    buffer entries; /* as put_entry writes them, with the keys as they came */
    buffer key;
    buffer etag;
    s3_object object;
    buffer token;
    bool sized; /* the current object has had its Size */
    bool truncated;
    bool last; /* the server says so */
    bool encoded;
} list_page;

static void put_entry(buffer *entries, const s3_object *o, bool is_folder)
{
    buffer_put_slice(entries, o->key);
    buffer_put_slice(entries, o->etag);
    buffer_put_varint(entries, o->size);
    buffer_put_varint(entries, (uint64_t)o->modified_s);
    buffer_put_varint(entries, is_folder);
}

bool page_walk_take(cursor *entries, s3_object *o, bool *is_folder)
{
    o->key = cursor_slice(entries);
    o->etag = cursor_slice(entries);
    o->size = cursor_varint(entries);
    o->modified_s = (int64_t)cursor_varint(entries);
    *is_folder = cursor_varint(entries);
    return !entries->failed;
}

static bool take_element(void *context, slice path, slice text)
{
    list_page *p = context;
    bool is_folder = slice_is(path, "CommonPrefixes") || slice_is(path, "Buckets/Bucket");
    if (is_folder || slice_is(path, "Contents")) {
        p->object.key = buffer_slice(&p->key);
        p->object.etag = buffer_slice(&p->etag);
        put_entry(&p->entries, &p->object, is_folder);
        p->object = (s3_object){0};
        p->key.size = p->etag.size = 0;
        bool whole = is_folder || p->sized;
        p->sized = false;
        return whole;
    } else if (slice_is(path, "Contents/Key") || slice_is(path, "CommonPrefixes/Prefix") ||
               slice_is(path, "Buckets/Bucket/Name")) {
        buffer_set(&p->key, text);
    } else if (slice_is(path, "Contents/ETag")) {
        text_skip(&text, "\"");
        buffer_set(&p->etag, text_cut(&text, '"'));
        return p->etag.size <= LISTED_ETAG_BYTES && http_is_printable(buffer_slice(&p->etag));
    } else if (slice_is(path, "Contents/Size")) {
        p->sized = true;
        return text_number(text, &p->object.size) && p->object.size < LISTED_OBJECT_BYTES;
    } else if (slice_is(path, "Contents/LastModified") ||
               slice_is(path, "Buckets/Bucket/CreationDate")) {
        time_decode((slice){text.data, MIN(text.size, 19)}, "%Y-%m-%dT%H:%M:%S",
                    &p->object.modified_s);
    } else if (slice_is(path, "NextContinuationToken")) {
        buffer_set(&p->token, text);
    } else if (slice_is(path, "IsTruncated")) {
        p->truncated = text_matches(text, "true");
        p->last = text_matches(text, "false");
    } else if (slice_is(path, "EncodingType")) {
        p->encoded = text_matches(text, "url");
    }
    return true;
}

static tw_status fail_malformed(const s3_call *c, tw_error *error)
{
    return fail(error, TW_IO, "%s sent something other than an S3 listing; check the endpoint",
                c->client->url ? c->client->url : "AWS");
}

static tw_status add_page(page_walk *w, list_page *p, tw_error *error)
{
    /* A server that ignores where it is told to go on would keep us here for ever. */
    bool moved =
        p->token.size > 0 && !slice_equal(buffer_slice(&p->token), buffer_slice(&w->token));
    buffer_set(&w->token, buffer_slice(&p->token));
    s3_object o;
    bool is_folder = false;
    char key[3 * LISTED_KEY_BYTES];
    size_t count = 0;
    for (cursor entries = {buffer_slice(&p->entries)}; page_walk_take(&entries, &o, &is_folder);) {
        o.key = p->encoded && o.key.size <= sizeof key ? uri_decode(o.key, true, key) : o.key;
        if (o.key.size == 0 || o.key.size > LISTED_KEY_BYTES ||
            memchr(o.key.data, '\0', o.key.size)) {
            return fail(error, TW_IO,
                        "the listing has a key that is empty, too long or holds a NUL");
        }
        put_entry(&w->found, &o, is_folder);
        if (w->first.size == 0) {
            buffer_set(&w->first, o.key);
        }
        if (count > 0 && entries.rest.size == 0) {
            w->shared_size = shared_start_size(buffer_slice(&w->last), o.key);
        }
        if (count++ == 0 || entries.rest.size == 0) {
            buffer_set(&w->last, o.key);
        }
        if (entries.rest.size == 0 && p->token.size == 0) {
            moved = slice_compare(o.key, buffer_slice(&w->after)) > 0;
            buffer_set(&w->after, o.key);
        }
    }
    w->ended = p->last || (!p->truncated && p->token.size == 0);
    if (!w->ended && !moved) {
        return fail(error, TW_IO, "the server does not go on with the listing past one page");
    }
    bool failed = p->entries.failed || p->key.failed || p->etag.failed || p->token.failed ||
                  w->found.failed || w->first.failed || w->last.failed || w->token.failed ||
                  w->after.failed;
    return failed ? fail_memory(error) : TW_OK;
}

tw_status page_walk_finish(page_walk *w, const s3_call *c, tw_error *error)
{
    const char *root = c->client->bucket[0] ? "ListBucketResult" : "ListAllMyBucketsResult";
    list_page p = {0};
    tw_status status = xml_parse(buffer_slice(&c->document), root, take_element, &p)
                           ? add_page(w, &p, error)
                           : fail_malformed(c, error);
    buffer_free(&p.entries);
    buffer_free(&p.key);
    buffer_free(&p.etag);
    buffer_free(&p.token);
    return status;
}

void page_walk_prepare(const page_walk *w, page_request request, s3_call *c)
{
    const field query[] = {
        {SLICE("list-type"), SLICE("2")},
        {SLICE("encoding-type"), SLICE("url")},
        {SLICE("prefix"), request.prefix},
        {SLICE("delimiter"), {"/", request.by_folder}},
        {SLICE("max-keys"), {"1", request.one_key}},
        w->token.size ? (field){SLICE("continuation-token"), buffer_slice(&w->token)}
                      : (field){SLICE("start-after"), buffer_slice(&w->after)},
    };
    for (size_t i = 0; c->client->bucket[0] && i < COUNT_OF(query); i++) {
        if (query[i].value.size > 0) {
            c->query[c->query_count++] = query[i];
        }
    }
}

void page_walk_free(page_walk *w)
{
    buffer_free(&w->after);
    buffer_free(&w->token);
    buffer_free(&w->found);
    buffer_free(&w->first);
    buffer_free(&w->last);
}
