#include "source/s3_dataset.h"

#include "base/crc32c.h"
#include "base/text.h"
#include "s3/cache/folder.h"
#include "s3/cache/ranges.h"
#include "s3/client/listing.h"
#include "store/format/url.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* Every read needs its object's entry. This holds those of two to three million. */
#define LISTING_MEMORY_BYTES (128 * MIB)

typedef struct remote {
    s3_client *client;
    keys *listing; /* "KEY\nETAG\nSIZE" for each object; a location's `crc` is its number here */
    hasher identity;

    range_cache *cache;
    _Atomic uint64_t cached_bytes;
    _Atomic int cache_problem; /* an errno value */
} remote;

typedef struct remote_link {
    const dataset *dataset;
    s3_session *session;
    range_reader range_reader;
    char text[TW_KEY_BYTES];
} remote_link;

static slice cut_last_line(slice *text)
{
    const char *newline = memrchr(text->data, '\n', text->size);
    size_t at = newline ? (size_t)(newline - text->data) : 0;
    slice line = slice_from(*text, newline ? at + 1 : 0);
    text->size = at;
    return line;
}

static s3_object parse_entry(slice text)
{
    s3_object o = {0};
    text_number(cut_last_line(&text), &o.size);
    o.etag = cut_last_line(&text);
    o.key = text;
    return o;
}

static tw_status get_entry(const remote *state, uint64_t number, char text[TW_KEY_BYTES],
                           s3_object *o, tw_error *error)
{
    TRY(keys_get(state->listing, number, text, error));
    *o = parse_entry(slice_of(text));
    return TW_OK;
}

tw_status s3_dataset_describe(const dataset *d, uint64_t sample, char text[TW_KEY_BYTES],
                              s3_object *o, tw_error *error)
{
    return get_entry(d->state, dataset_first(d, sample)->crc, text, o, error);
}

s3_client *s3_dataset_client(const dataset *d)
{
    return ((const remote *)d->state)->client;
}

/* ---- Reading ---- */

static tw_status describe(void *context, uint32_t object, s3_object *o, tw_error *error)
{
    remote_link *link = context;
    return s3_dataset_describe(link->dataset, object, link->text, o, error);
}

static uint64_t bytes_of(const object_read *reads, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += reads[i].size;
    }
    return bytes;
}

tw_status s3_dataset_session(const dataset *d, source_link *given, s3_session **session,
                             tw_error *error)
{
    if (!given->state && !(given->state = calloc(1, sizeof(remote_link)))) {
        return fail_memory(error);
    }
    remote_link *link = given->state;
    if (!link->session) {
        TRY(session_open(s3_dataset_client(d), given->connections, given->stop, &link->session,
                         error));
    }
    *session = link->session;
    return TW_OK;
}

static tw_status fetch(const dataset *d, source_link *given, object_read *reads, size_t count,
                       const object_read **failed, tw_error *error)
{
    remote *state = d->state;
    s3_session *session = NULL;
    TRY(s3_dataset_session(d, given, &session, error));
    remote_link *link = given->state;
    link->dataset = d;
    if (state->cache) {
        uint64_t wanted_bytes = bytes_of(reads, count);
        count = range_cache_serve(state->cache, &link->range_reader, reads, count);
        state->cached_bytes += wanted_bytes - bytes_of(reads, count);
    }
    s3_fetch f = {reads, count, describe, link};
    tw_status status = s3_fetch_all(session, &f, error);
    *failed = f.failed;
    int code = status == TW_OK && state->cache ? range_cache_put(state->cache, reads, count) : 0;
    if (code != 0) {
        state->cache_problem = code;
    }
    return status;
}

static void close_link(source_link *given)
{
    remote_link *link = given->state;
    if (link) {
        session_close(link->session);
        range_reader_close(&link->range_reader);
        free(link);
    }
}

static void name_key(const dataset *d, const char *key, tw_error *error)
{
    error_prefix(error, "s3://%s/%s", ((const remote *)d->state)->client->bucket, key);
}

static void close_remote(dataset *d)
{
    remote *state = d->state;
    range_cache_close(state->cache);
    s3_close(state->client);
    keys_release(state->listing);
    hasher_close(&state->identity);
    free(state);
}

/* A cache that could not be used counts as a fallback. */
static void add_stats(const dataset *d, tw_transfer_stats *stats)
{
    const remote *state = d->state;
    stats->s3_requests = state->client->counts.requests;
    stats->s3_retries = state->client->counts.retries;
    stats->s3_bytes = state->client->counts.bytes;
    stats->cached_bytes = state->cached_bytes;
    if (state->cache_problem) {
        stats->fallbacks++;
        snprintf(stats->fallback_reason, sizeof stats->fallback_reason, "the cache %s: %s",
                 state->cache ? "has stopped growing"
                              : "has no room, within its size or on its disk",
                 strerrordesc_np(state->cache_problem));
    }
}

static tw_status use_cache(dataset *d, const char *folder, uint64_t limit_bytes, uint64_t pieces,
                           tw_error *error)
{
    remote *state = d->state;
    folder = folder ? folder : getenv("TENSORWELL_CACHE_DIR");
    if (!folder || !folder[0]) {
        return TW_OK;
    }
    TRY(cache_read_limit(&limit_bytes, error));
    range_cache_request request = {folder, limit_bytes, .bytes = d->bytes, .entries = pieces};
    hasher_add(&state->identity, (slice){(const char *)&pieces, sizeof pieces});
    if (!hasher_finish(&state->identity, &request.identity)) {
        return fail_memory(error);
    }
    TRY(range_cache_open(&request, &state->cache, error));
    d->has_cache = state->cache != NULL;
    state->cache_problem = state->cache ? 0 : ENOSPC;
    return TW_OK;
}

static tw_status save_listing(const dataset *d, buffer *listing, tw_error *error)
{
    buffer_printf(listing, "%zu%c", d->base_size, 0);
    for (uint64_t i = 0; i < d->count; i++) {
        char text[TW_KEY_BYTES];
        TRY(s3_dataset_describe(d, i, text, &(s3_object){0}, error));
        buffer_append(listing, text, strlen(text) + 1);
    }
    return listing->failed ? fail_memory(error) : TW_OK;
}

static tw_status origin_of(const dataset *d, uint64_t sample, uint64_t *origin, tw_error *error)
{
    char text[TW_KEY_BYTES];
    s3_object o;
    TRY(s3_dataset_describe(d, sample, text, &o, error));
    *origin = o.etag.size > 0 ? mix64(o.size + 1) : 0;
    for (size_t i = 0; i < o.etag.size; i++) {
        *origin = mix64(*origin + (uint8_t)o.etag.data[i]);
    }
    return TW_OK;
}

static const dataset_ops remote_ops = {
    .name = "s3",
    .is_remote = true,
    .caches_by_range = true,
    .offers_rdma = true,
    .fetch = fetch,
    .close_link = close_link,
    .name_key = name_key,
    .close = close_remote,
    .add_stats = add_stats,
    .use_cache = use_cache,
    .save_listing = save_listing,
    .origin = origin_of,
};

/* ---- Listing ---- */

typedef struct lister {
    dataset *dataset;
    const dataset_request *request;
    uint64_t count;
    buffer entry; /* the latest */
    bool unsorted;
    tw_status status; /* of sorting */
    tw_error *error;
} lister;

static tw_status note_object(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    lister *l = context;
    if (is_folder || !dataset_wants(l->dataset, l->request, o->key, o->size == 0)) {
        return TW_OK;
    }
    if (l->count++ == DATASET_SAMPLES_MAX) {
        return fail(error, TW_INVALID, "a dataset holds at most %u samples", DATASET_SAMPLES_MAX);
    }
    l->unsorted |=
        l->entry.size > 0 && slice_compare(o->key, parse_entry(buffer_slice(&l->entry)).key) <= 0;
    buffer_clear(&l->entry);
    buffer_printf(&l->entry, "%.*s\n%.*s\n%" PRIu64, SLICE_ARG(o->key), SLICE_ARG(o->etag),
                  o->size);
    if (l->entry.failed || l->entry.size >= TW_KEY_BYTES) {
        return fail_memory(error);
    }
    return keys_add(((remote *)l->dataset->state)->listing, buffer_slice(&l->entry), error);
}

static tw_status ask_server(lister *l, s3_session *session, slice key, tw_error *error)
{
    dataset *d = l->dataset;
    char folder[KEY_MAX_BYTES + 1];
    slice prefix = key_as_folder(key, folder);
    tw_status listed = TW_OK;
    if (!l->request->one_object) {
        d->base_size = prefix.size;
        listed = s3_list(session, prefix, l->request->depth == 1, note_object, l, error);
    }
    /* Somebody who may not list may still read the one object. */
    bool may_be_object = l->request->one_object || prefix.size > key.size;
    if (l->count > 0 || !may_be_object || (listed != TW_OK && listed != TW_DENIED) ||
        d->passed_over > 0) {
        return listed;
    }
    dataset_take_one(d, key);
    if (l->request->one_object) {
        return s3_find(session, key, note_object, l, error);
    }
    tw_error cause;
    tw_status found = s3_find(session, key, note_object, l, &cause);
    if (found == TW_OK) {
        return TW_OK;
    }
    /* Only "no such key" proves that there is none. S3 says "denied" in its place only to those who
     * may not list, and their listing's error is the one to show. */
    return found == TW_NOT_FOUND || (found == TW_DENIED && listed == TW_DENIED)
               ? listed
               : error_copy(error, &cause);
}

/* A saved listing has been filtered already. It starts with the dataset's `base_size`. */
static tw_status replay(lister *l, tw_error *error)
{
    slice rest = l->request->listing;
    text_number(text_cut(&rest, '\0'), &l->dataset->base_size);
    l->dataset->unfiltered = true;
    /* It has answered the process that saved the listing. */
    outage_note_answer(s3_dataset_client(l->dataset)->endpoint);
    while (rest.size > 0) {
        s3_object o = parse_entry(text_cut(&rest, '\0'));
        TRY(note_object(l, &o, false, error));
    }
    return TW_OK;
}

static int compare_entries(const void *a, const void *b, void *context)
{
    lister *l = context;
    char texts[2][TW_KEY_BYTES];
    s3_object objects[2] = {0};
    for (size_t i = 0; i < 2 && l->status == TW_OK; i++) {
        l->status = get_entry(l->dataset->state, *(const uint32_t *)(i ? b : a), texts[i],
                              &objects[i], l->error);
    }
    return slice_compare(objects[0].key, objects[1].key);
}

static tw_status add_object(lister *l, uint32_t number, tw_error *error)
{
    dataset *d = l->dataset;
    remote *state = d->state;
    char text[TW_KEY_BYTES];
    s3_object o;
    TRY(get_entry(state, number, text, &o, error));
    if (slice_equal(o.key, buffer_slice(&l->entry))) {
        return TW_OK;
    }
    if (o.key.size < d->base_size) {
        return fail(error, TW_IO, "the server lists keys that lack the prefix");
    }
    buffer_set(&l->entry, o.key);
    hasher_add(&state->identity, (slice){text, strlen(text) + 1});
    TRY(dataset_add_sample(d, l->request, o.key, crc32c(o.etag.data, o.etag.size), error));
    location at = {.file = d->file_count++, .crc = number};
    return dataset_add_whole_file(d, at, o.size, error);
}

/* Some servers list a folder at a time, and S3 Express in no order at all. */
static tw_status add_in_order(lister *l, tw_error *error)
{
    uint32_t *order = l->unsorted ? calloc(l->count, sizeof *order) : NULL;
    if (l->unsorted && !order) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; order && i < l->count; i++) {
        order[i] = i;
    }
    if (order) {
        qsort_r(order, l->count, sizeof *order, compare_entries, l);
    }
    buffer_clear(&l->entry);
    for (uint32_t i = 0; l->status == TW_OK && i < l->count; i++) {
        l->status = add_object(l, order ? order[i] : i, error);
    }
    free(order);
    return l->status;
}

static tw_status list(lister *l, remote *state, slice key, tw_error *error)
{
    const dataset_request *request = l->request;
    TRY(key_check(key, error));
    if (!state->client->bucket[0] || (request->one_object && key.size == 0)) {
        return fail(error, TW_INVALID, "expected an address like s3://bucket/key");
    }
    hasher_start(&state->identity, CHECKSUM_SHA256);
    const char *place[] = {state->client->url ? state->client->url : "", state->client->bucket};
    for (size_t i = 0; i < COUNT_OF(place); i++) {
        hasher_add(&state->identity, (slice){place[i], strlen(place[i]) + 1});
    }
    s3_session *session = NULL;
    TRY(session_open(state->client, S3_LISTING_CONNECTIONS, request->stop, &session, error));
    tw_status status =
        request->listing.size > 0 ? replay(l, error) : ask_server(l, session, key, error);
    session_close(session);
    TRY(status);
    l->dataset->reads_in_bulk = state->client->is_tensorwell;
    if (l->count == 0) {
        return fail(error, TW_NOT_FOUND,
                    "there are no objects here; `tensorwell ls` shows what there is");
    }
    return add_in_order(l, error);
}

tw_status s3_dataset_open(dataset *d, const dataset_request *request, tw_error *error)
{
    remote *state = calloc(1, sizeof *state);
    if (!state || !(state->listing = keys_new(LISTING_MEMORY_BYTES))) {
        free(state);
        return fail_memory(error);
    }
    d->ops = &remote_ops;
    d->state = state;
    slice key;
    TRY(s3_open(request->address, &state->client, &key, error));
    lister l = {.dataset = d, .request = request, .error = error};
    tw_status status = list(&l, state, key, error);
    buffer_free(&l.entry);
    if (status != TW_OK && status != TW_CANCELLED) {
        error_prefix(error, "%s", request->address);
    }
    return status;
}
