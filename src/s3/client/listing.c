/* A page of a listing needs the one before it, and takes AWS a tenth of a second. So a long listing
 * is split into key ranges, which start at some of its folders and are listed at once.
 *
 * A range ends where it meets the very key that the next one began with. That is right in whatever
 * order a server lists: at worst a range meets none, and lists the rest itself. */
#include "s3/client/listing.h"

#include "base/text.h"
#include "s3/protocol/xml.h"

#define RANGES_MAX 16
#define KEY_BYTES 1024
#define ETAG_BYTES 256
#define OBJECT_BYTES (MIB * GIB)

/* A range that is this far ahead of its turn pauses. */
#define AHEAD_BYTES (8 * MIB)

typedef struct key_range {
    buffer after; /* the key to start after */
    buffer token; /* or the server's mark for that */
    buffer first; /* its first key, once it has a page */
    buffer found; /* what it has not handed on yet, as put_entry writes it */
    bool ended;
    bool met; /* it ended at the next range */
} key_range;

typedef struct lister {
    slice prefix;
    bool by_folder;
    key_range ranges[RANGES_MAX];
    size_t count;
    key_range *asking[RANGES_MAX];
} lister;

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

static bool take_entry(cursor *entries, s3_object *o, bool *is_folder)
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
        return p->etag.size <= ETAG_BYTES && http_is_printable(buffer_slice(&p->etag));
    } else if (slice_is(path, "Contents/Size")) {
        p->sized = true;
        return text_number(text, &p->object.size) && p->object.size < OBJECT_BYTES;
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

static tw_status add_page(key_range *s, const s3_call *c, list_page *p, tw_error *error)
{
    /* A server that ignores where it is told to go on would keep us here for ever. */
    bool moved =
        p->token.size > 0 && !slice_equal(buffer_slice(&p->token), buffer_slice(&s->token));
    buffer_set(&s->token, buffer_slice(&p->token));
    s3_object o;
    bool is_folder = false;
    char key[3 * KEY_BYTES];
    for (cursor entries = {buffer_slice(&p->entries)}; take_entry(&entries, &o, &is_folder);) {
        o.key = p->encoded && o.key.size <= sizeof key ? uri_decode(o.key, true, key) : o.key;
        if (o.key.size == 0 || o.key.size > KEY_BYTES || memchr(o.key.data, '\0', o.key.size)) {
            return fail(error, TW_IO,
                        "the listing has a key that is empty, too long or holds a NUL");
        }
        put_entry(&s->found, &o, is_folder);
        if (s->first.size == 0) {
            buffer_set(&s->first, o.key);
        }
        if (entries.rest.size == 0 && p->token.size == 0) {
            moved = slice_compare(o.key, buffer_slice(&s->after)) > 0;
            buffer_set(&s->after, o.key);
        }
    }
    s->ended = p->last || (!p->truncated && p->token.size == 0);
    if (!s->ended && !moved) {
        return fail(error, TW_IO, "the server does not go on with the listing past one page");
    }
    bool failed = p->entries.failed || p->key.failed || p->etag.failed || p->token.failed ||
                  s->found.failed || s->first.failed || s->token.failed || s->after.failed;
    return failed ? fail_memory(error) : TW_OK;
}

static tw_status finish_page(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    TRY(outcome);
    const lister *l = context;
    const char *root = c->client->bucket[0] ? "ListBucketResult" : "ListAllMyBucketsResult";
    list_page p = {0};
    tw_status status = xml_parse(buffer_slice(&c->document), root, take_element, &p)
                           ? add_page(l->asking[c->number], c, &p, error)
                           : fail_malformed(c, error);
    buffer_free(&p.entries);
    buffer_free(&p.key);
    buffer_free(&p.etag);
    buffer_free(&p.token);
    return status;
}

static tw_status prepare_page(void *context, s3_call *c, tw_error *error)
{
    const lister *l = context;
    const key_range *s = l->asking[c->number];
    const field query[] = {
        {SLICE("list-type"), SLICE("2")},
        {SLICE("encoding-type"), SLICE("url")},
        {SLICE("prefix"), l->prefix},
        {SLICE("delimiter"), {"/", l->by_folder}},
        s->token.size ? (field){SLICE("continuation-token"), buffer_slice(&s->token)}
                      : (field){SLICE("start-after"), buffer_slice(&s->after)},
    };
    for (size_t i = 0; c->client->bucket[0] && i < COUNT_OF(query); i++) {
        if (query[i].value.size > 0) {
            c->query[c->query_count++] = query[i];
        }
    }
    return TW_OK;
}

/* Gets the next page of each range from `head` on that may go ahead. */
static tw_status advance(s3_session *session, lister *l, size_t head, tw_error *error)
{
    s3_work work = {0, prepare_page, finish_page, l};
    for (key_range *s = l->ranges + head; s < l->ranges + l->count; s++) {
        if (!s->ended && s->found.size < AHEAD_BYTES) {
            l->asking[work.count++] = s;
        }
    }
    return session_run(session, &work, error);
}

/* Cuts a range's latest entries at the first key of the next. */
static void look_for_next(key_range *s, size_t from)
{
    s3_object o;
    bool is_folder = false;
    cursor entries = {slice_from(buffer_slice(&s->found), from)};
    for (size_t at = from; take_entry(&entries, &o, &is_folder);
         at = s->found.size - entries.rest.size) {
        if (slice_equal(o.key, buffer_slice(&s[1].first))) {
            s->found.size = at;
            s->ended = s->met = true;
            return;
        }
    }
}

static void free_ranges(lister *l)
{
    for (key_range *s = l->ranges; s < l->ranges + l->count; s++) {
        buffer_free(&s->after);
        buffer_free(&s->token);
        buffer_free(&s->first);
        buffer_free(&s->found);
    }
}

/* Starts a range at each of some folders that the first range has not reached. */
static tw_status add_ranges(s3_session *session, lister *l, slice reached, tw_error *error)
{
    lister folders = {l->prefix, true, .count = 1};
    tw_status status = advance(session, &folders, 0, error);
    buffer names = {0};
    s3_object o;
    bool is_folder = false;
    for (cursor c = {buffer_slice(&folders.ranges->found)}; take_entry(&c, &o, &is_folder);) {
        if (is_folder && slice_compare(o.key, reached) > 0) {
            buffer_append(&names, &o.key, sizeof o.key);
        }
    }
    size_t count = BUFFER_COUNT(names, slice);
    size_t ranges = MIN(count + 1, RANGES_MAX);
    for (; names.data && l->count < ranges; l->count++) {
        buffer_set(&l->ranges[l->count].after,
                   BUFFER_ITEMS(names, slice)[l->count * (count + 1) / ranges - 1]);
    }
    buffer_free(&names);
    free_ranges(&folders);
    return status == TW_CANCELLED ? status : TW_OK;
}

static tw_status run_ranges(s3_session *session, lister *l, s3_visit_fn *visit, void *context,
                            tw_error *error)
{
    for (size_t head = 0, round = 0;; round++) {
        size_t sizes[RANGES_MAX] = {0};
        for (size_t i = head; i < l->count; i++) {
            sizes[i] = l->ranges[i].found.size;
        }
        if (!l->ranges[head].ended) {
            TRY(advance(session, l, head, error));
        }
        for (size_t i = head; i + 1 < l->count; i++) {
            look_for_next(&l->ranges[i], sizes[i]);
        }
        key_range *s = &l->ranges[head];
        s3_object o;
        slice reached = {0};
        bool is_folder = false;
        for (cursor entries = {buffer_slice(&s->found)}; take_entry(&entries, &o, &is_folder);) {
            TRY(visit(context, &o, is_folder, error));
            reached = o.key;
        }
        if (s->ended && !s->met) {
            return TW_OK;
        }
        /* A Tensorwell server lists faster than its pages are read. MinIO would walk to the end of
         * the prefix for each range. */
        const s3_client *client = session_client(session);
        if (round == 0 && !l->by_folder && !client->is_tensorwell && !client->is_minio) {
            TRY(add_ranges(session, l, reached, error));
        }
        buffer_clear(&s->found);
        head += s->ended;
    }
}

tw_status s3_list(s3_session *s, slice prefix, bool by_folder, s3_visit_fn *visit, void *context,
                  tw_error *error)
{
    lister l = {prefix, by_folder, .count = 1};
    tw_status status = run_ranges(s, &l, visit, context, error);
    free_ranges(&l);
    return status;
}

static tw_status prepare_probe(void *context, s3_call *c, tw_error *error)
{
    const s3_search *search = context;
    c->kind = CALL_PROBE;
    buffer_set(&c->key, search->keys[c->number]);
    return TW_OK;
}

static tw_status finish_probe(void *context, s3_call *c, tw_status outcome, tw_error *error)
{
    s3_search *search = context;
    search->failed = &search->keys[c->number];
    TRY(outcome);
    s3_object o = {*search->failed, buffer_slice(&c->reply_etag), c->range_total, 0};
    if (o.size >= OBJECT_BYTES || o.etag.size > ETAG_BYTES || !http_is_printable(o.etag)) {
        return fail(error, TW_IO, "the server gives no proper size or ETag; check the endpoint");
    }
    search->failed = NULL;
    return search->visit(search->context, &o, false, error);
}

tw_status s3_find(s3_session *s, s3_search *search, tw_error *error)
{
    return session_run(s, &(s3_work){search->count, prepare_probe, finish_probe, search}, error);
}
