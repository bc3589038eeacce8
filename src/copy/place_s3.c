/* An S3 bucket as one side of a copy. Each thread keeps the requests of a run in flight together.
 *
 * A small object's ETag is its MD5, which tells whether it is a copy. A large one is put in parts,
 * and the mark of its upload starts with its origin. */
#include "base/crc32c.h"
#include "base/text.h"
#include "base/threads.h"
#include "copy/item.h"
#include "copy/s3_metadata.h"
#include "s3/client/change.h"
#include "source/remote.h"
#include "source/source.h"

#include <stdio.h>
#include <stdlib.h>

#define PARTS_AT_ONCE 4

typedef struct bucket {
    s3_client *client;
    s3_session *sessions[COPY_THREADS][PARTS_AT_ONCE]; /* all but the first are only for parts */
} bucket;

static tw_status open_bucket(place *p, bool creates, tw_error *error)
{
    bucket *b = p->state = calloc(1, sizeof *b);
    if (!b) {
        return fail_memory(error);
    }
    TRY(s3_open(p->address, &b->client, &p->name.key, error));
    TRY(key_check(p->name.key, error));
    p->name = (url){slice_of(b->client->bucket), key_as_folder(p->name.key, p->prefix)};
    buffer_printf(&p->root, "s3://%.*s/%.*s", URL_ARG(p->name));
    return p->name.bucket.size > 0
               ? TW_OK
               : fail(error, TW_INVALID, "expected an address like s3://bucket/prefix/");
}

static void close_bucket(place *p)
{
    bucket *b = p->state;
    for (size_t i = 0; i < (size_t)COPY_THREADS * PARTS_AT_ONCE; i++) {
        session_close(b->sessions[i / PARTS_AT_ONCE][i % PARTS_AT_ONCE]);
    }
    s3_close(b->client);
    free(b);
}

static tw_status session_for(const copier *c, const place *p, unsigned which, s3_session **session,
                             tw_error *error)
{
    bucket *b = p->state;
    s3_session **kept = &b->sessions[c->number][which];
    if (!*kept) {
        TRY(session_open(b->client, which == 0 ? session_share(2 * COPY_THREADS) : 1,
                         (interrupter){task_is_cancelled, c->task}, kept, error));
    }
    *session = *kept;
    return TW_OK;
}

typedef struct lister {
    source_listing listing;
    listed_fn *visit;
    void *context;
} lister;

static tw_status list_object(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    const lister *l = context;
    if (o->key.size < l->listing.prefix_size) {
        return fail(error, TW_IO, "the server lists keys that lack the prefix");
    }
    return l->visit(l->context,
                    &(listed){slice_from(o->key, l->listing.prefix_size), o->etag, o->size}, error);
}

static tw_status list_objects(place *p, listed_fn *visit, void *context, tw_error *error)
{
    lister l = {{.is_folder = true, .visit = list_object, .context = &l}, visit, context};
    source_context with = {.stop = {task_is_cancelled, p->task}};
    return source_of(p->address)->list(&with, p->address, &l.listing, error);
}

/* ---- A call for each item ---- */

typedef struct pass pass;

/* What one pass over a run does. */
typedef struct pass_ops {
    bool (*wants)(const item *it);
    tw_status (*prepare)(pass *p, item *it, s3_call *call, tw_error *error);
    tw_status (*finish)(item *it, s3_call *call, tw_status outcome, tw_error *error);
} pass_ops;

typedef struct request_space {
    item *item;
    object_read read;
    buffer headers;
} request_space;

struct pass {
    const pass_ops *ops;
    copier *copier;
    const place *place;
    request_space *spaces; /* one for each call */
};

static tw_status prepare_call(void *context, s3_call *call, tw_error *error)
{
    pass *p = context;
    item *it = p->spaces[call->number].item;
    if (p->place == p->copier->from) {
        buffer_set(&call->key, slice_of(it->key));
    } else {
        buffer_set(&call->key, p->place->name.key);
        buffer_add(&call->key, it->name);
    }
    return p->ops->prepare(p, it, call, error);
}

static tw_status finish_call(void *context, s3_call *call, tw_status outcome, tw_error *error)
{
    pass *p = context;
    item *it = p->spaces[call->number].item;
    tw_status status = p->ops->finish(it, call, outcome, error);
    if (p->place == p->copier->from) {
        return item_fail_at_source(p->copier, it, status, error);
    }
    /* A bucket that is missing is missing for all of them. */
    return status == TW_NOT_FOUND ? source_blame(status, "", p->place->address, error)
                                  : item_fail_in(p->copier, p->place, it, status, error);
}

static tw_status run_pass(copier *c, const place *where, const pass_ops *ops, tw_error *error)
{
    s3_session *session = NULL;
    TRY(session_for(c, where, 0, &session, error));
    pass p = {ops, c, where, calloc(c->count + 1, sizeof *p.spaces)};
    if (!p.spaces) {
        return fail_memory(error);
    }
    s3_work work = {0, prepare_call, finish_call, &p};
    for (item *it = c->items; it < c->items + c->count; it++) {
        if (!it->failed && (!ops->wants || ops->wants(it))) {
            p.spaces[work.count++].item = it;
        }
    }
    tw_status status = session_run(session, &work, error);
    for (size_t i = 0; i < work.count; i++) {
        buffer_free(&p.spaces[i].headers);
    }
    free(p.spaces);
    return status;
}

/* ---- As a source ---- */

static tw_status describe_object(copier *c, item *it, tw_error *error)
{
    char text[TW_KEY_BYTES];
    s3_object o;
    TRY(remote_describe(c->input.dataset, it->number, text, &o, error));
    TRY(dataset_origin(c->input.dataset, it->number, &it->origin, error));
    snprintf(it->etag, sizeof it->etag, "%.*s",
             o.etag.size < sizeof it->etag ? (int)o.etag.size : 0, o.etag.data);
    it->version = it->origin | 1;
    return TW_OK;
}

static bool is_same_version(const item *it, const s3_call *call)
{
    return !it->etag[0] || call->reply_etag.size == 0 ||
           slice_is(buffer_slice(&call->reply_etag), it->etag);
}

/* Of a large object it gets only the headers. An empty one has no first byte to probe. */
static tw_status prepare_get(pass *p, item *it, s3_call *call, tw_error *error)
{
    call->keeps_fields = true;
    call->kind = it->size == 0 ? CALL_DOCUMENT : it->data ? CALL_READ : CALL_PROBE;
    if (call->kind == CALL_READ) {
        object_read *read = &p->spaces[call->number].read;
        *read = (object_read){.size = (uint32_t)it->size, .to = it->data};
        call->reads = read;
        call->read_count = 1;
        call->object_size = it->size;
        buffer_set(&call->etag, slice_of(it->etag));
    }
    return TW_OK;
}

static tw_status finish_get(item *it, s3_call *call, tw_status outcome, tw_error *error)
{
    TRY(outcome);
    if (!is_same_version(it, call) || (it->size == 0 && call->document.size > 0)) {
        return call_fail_changed(error);
    }
    metadata_of_reply(call, &it->metadata, &it->has_tags);
    return it->metadata.failed || call->reply_fields.failed ? fail_memory(error) : TW_OK;
}

static bool has_tags(const item *it)
{
    return it->has_tags;
}

static tw_status prepare_tags(pass *p, item *it, s3_call *call, tw_error *error)
{
    call->query[call->query_count++] = (field){SLICE("tagging"), SLICE("")};
    return TW_OK;
}

static tw_status finish_tags(item *it, s3_call *call, tw_status outcome, tw_error *error)
{
    TRY(source_blame(outcome, "cannot read its tags", "", error));
    return metadata_of_tagging(call_document(call), &it->metadata)
               ? TW_OK
               : fail(error, TW_INVALID, "the server's list of its tags is malformed");
}

static tw_status load_objects(copier *c, tw_error *error)
{
    TRY(run_pass(c, c->from, &(pass_ops){NULL, prepare_get, finish_get}, error));
    return run_pass(c, c->from, &(pass_ops){has_tags, prepare_tags, finish_tags}, error);
}

/* ---- As a destination ---- */

static uint64_t part_bytes_for(uint64_t size)
{
    return align_up(divide_up(size, PARTS_MAX), READ_AHEAD_MAX_BYTES);
}

static tw_status take_mark(void *origin, s3_call *call, tw_status outcome, tw_error *error)
{
    slice mark = buffer_slice(&call->reply_mark);
    if (outcome == TW_OK && mark.size > 2 * sizeof(uint64_t)) {
        hex_decode((slice){mark.data, 2 * sizeof(uint64_t)}, origin, sizeof(uint64_t));
    }
    /* A key may write and list without the right to read. */
    return outcome == TW_DENIED || outcome == TW_NOT_FOUND ? TW_OK : outcome;
}

static tw_status compare_object(copier *c, item *it, const listed *old, bool *same, tw_error *error)
{
    bool is_large = it->size > SMALL_ITEM_MAX_BYTES;
    if (is_large && it->origin != 0 && !slice_is(old->etag, it->etag)) {
        char key[KEY_MAX_BYTES + 1];
        url name;
        uint64_t origin = 0;
        s3_session *session = NULL;
        TRY(item_key_in(c->to, it, key, &name, error));
        TRY(session_for(c, c->to, 0, &session, error));
        session_begin(session, CALL_PROBE, name.key);
        TRY(session_send(session, take_mark, &origin, error));
        *same = origin == it->origin;
    }
    return *same ? TW_OK
                 : item_has_etag(c, it, old->etag, is_large ? part_bytes_for(it->size) : 0, same,
                                 error);
}

static tw_status prepare_put(pass *p, item *it, s3_call *call, tw_error *error)
{
    buffer *headers = &p->spaces[call->number].headers;
    TRY(metadata_as_headers(buffer_slice(&it->metadata), headers, error));
    call->kind = CALL_CHANGE;
    call->method = "PUT";
    call->payload = (slice){it->data, it->size};
    call->more_headers = buffer_slice(headers);
    return TW_OK;
}

static tw_status finish_put(item *it, s3_call *call, tw_status outcome, tw_error *error)
{
    /* What S3 refuses with a 400, such as a key or a tag, is this object's fault. */
    TRY(outcome == TW_IO && call->status == 400 ? TW_INVALID : outcome);
    return call->reply_etag.size > 0
               ? TW_OK
               : fail(error, TW_IO, "the server does not confirm the write; check the endpoint");
}

typedef struct uploader {
    copier *copier;
    s3_upload upload;
    uint64_t part_bytes;
    size_t first_part; /* of those in the copier's `data` */
} uploader;

static tw_status send_part(void *context, unsigned which, size_t number, tw_error *error)
{
    uploader *u = context;
    copier *c = u->copier;
    s3_session *session = NULL;
    TRY(session_for(c, c->to, which, &session, error));
    slice data = slice_from(buffer_slice(&c->data), number * u->part_bytes);
    data.size = MIN(data.size, u->part_bytes);
    bool by_crc = session_client(session)->is_tensorwell;
    s3_bytes bytes = {data, by_crc, by_crc ? crc32c(data.data, data.size) : 0};
    TRY(upload_part(session, &u->upload, u->first_part + number, bytes, error));
    c->task->bytes += data.size;
    return TW_OK;
}

static tw_status send_parts(uploader *u, item *it, tw_error *error)
{
    copier *c = u->copier;
    for (uint64_t at = 0; at < it->size; u->first_part += PARTS_AT_ONCE) {
        uint64_t end = MIN(at + PARTS_AT_ONCE * u->part_bytes, it->size);
        buffer_clear(&c->data);
        for (slice bytes; at < end; at += bytes.size) {
            TRY(item_read(c, it, at, MIN(end - at, READ_AHEAD_MAX_BYTES), &bytes, error));
            buffer_add(&c->data, bytes);
        }
        if (c->data.failed) {
            return fail_memory(error);
        }
        TRY(parallel_for(divide_up(c->data.size, u->part_bytes), PARTS_AT_ONCE, send_part, u,
                         error));
    }
    return TW_OK;
}

static tw_status put_in_parts(copier *c, item *it, slice key, slice headers, tw_error *error)
{
    s3_session *session = NULL;
    TRY(session_for(c, c->to, 0, &session, error));
    uint64_t part_bytes = part_bytes_for(it->size);
    uploader u = {c, {key, it->size, divide_up(it->size, part_bytes)}, part_bytes};
    u.upload.more_headers = headers;
    u.upload.origin = it->origin;
    /* The mark is user metadata too, and an object's own is to arrive as it is. */
    u.upload.unmarked = metadata_has_user_headers(buffer_slice(&it->metadata));
    tw_status status = upload_begin(session, &u.upload, error);
    status = status == TW_OK ? send_parts(&u, it, error) : status;
    return upload_end(session, &u.upload, status, error);
}

static bool is_loaded(const item *it)
{
    return it->data;
}

static tw_status write_objects(copier *c, tw_error *error)
{
    for (item *it = c->items; it < c->items + c->count; it++) {
        char key[KEY_MAX_BYTES + 1];
        url name;
        buffer headers = {0};
        tw_status status = item_key_in(c->to, it, key, &name, error);
        status =
            status ? status : metadata_as_headers(buffer_slice(&it->metadata), &headers, error);
        if (status == TW_OK && !it->failed && !it->data) {
            status = put_in_parts(c, it, name.key, buffer_slice(&headers), error);
        }
        buffer_free(&headers);
        TRY(item_fail_in(c, c->to, it, status, error));
    }
    TRY(run_pass(c, c->to, &(pass_ops){is_loaded, prepare_put, finish_put}, error));
    for (const item *it = c->items; it < c->items + c->count; it++) {
        c->task->bytes += it->data && !it->failed ? it->size : 0;
    }
    return TW_OK;
}

/* ---- Removing ---- */

static bool has_version(const item *it)
{
    return it->version != 0;
}

static tw_status prepare_probe(pass *p, item *it, s3_call *call, tw_error *error)
{
    call->kind = CALL_PROBE;
    return TW_OK;
}

static tw_status finish_probe(item *it, s3_call *call, tw_status outcome, tw_error *error)
{
    if (outcome != TW_OK) {
        return outcome == TW_NOT_FOUND ? TW_OK : outcome;
    }
    return is_same_version(it, call) && call->range_total == it->size
               ? TW_OK
               : fail_changed_since_copy(error);
}

/* Other servers ignore or refuse a condition on a delete. For them, the probe is the only check. */
static tw_status prepare_delete(pass *p, item *it, s3_call *call, tw_error *error)
{
    call->kind = CALL_CHANGE;
    call->method = "DELETE";
    if ((call->client->is_tensorwell || !call->client->url) && it->version && it->etag[0] &&
        snprintf(call->header, sizeof call->header, "If-Match: \"%s\"", it->etag) >=
            (int)sizeof call->header) {
        call->header[0] = '\0';
    }
    return TW_OK;
}

static tw_status finish_delete(item *it, s3_call *call, tw_status outcome, tw_error *error)
{
    return call->status == 412       ? fail_changed_since_copy(error)
           : outcome == TW_NOT_FOUND ? TW_OK
                                     : outcome;
}

static tw_status remove_objects(copier *c, place *p, tw_error *error)
{
    TRY(run_pass(c, p, &(pass_ops){has_version, prepare_probe, finish_probe}, error));
    return run_pass(c, p, &(pass_ops){NULL, prepare_delete, finish_delete}, error);
}

const place_ops s3_place = {
    .prefix = "s3://",
    .keeps_metadata = true,
    .has_buckets = true,
    .open = open_bucket,
    .close = close_bucket,
    .list = list_objects,
    .describe = describe_object,
    .load = load_objects,
    .compare = compare_object,
    .write = write_objects,
    .remove = remove_objects,
};
