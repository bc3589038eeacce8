#include "source/remote.h"

#include "base/text.h"
#include "s3/cache/folder.h"
#include "s3/cache/ranges.h"
#include "source/remote_listing.h"
#include "store/format/url.h"

#include <stdio.h>
#include <stdlib.h>

/* Every read needs its object's entry. This holds those of two to three million. */
#define LISTING_MEMORY_BYTES (128 * MIB)

typedef struct remote {
    const remote_kind *kind;
    dataset_ops ops;
    remote_place place;
    remote_listing listing;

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

tw_status remote_describe(const dataset *d, uint64_t sample, char text[TW_KEY_BYTES], s3_object *o,
                          tw_error *error)
{
    const remote *state = d->state;
    return remote_listing_get(&state->listing, dataset_first(d, sample)->crc, text, o, error);
}

remote_place *remote_place_of(const dataset *d)
{
    return &((remote *)d->state)->place;
}

tw_status remote_find_by_session(const remote_access *a, s3_search *search, tw_error *error)
{
    return s3_find(a->session, search, error);
}

tw_status remote_fetch_by_session(const remote_access *a, s3_fetch *f, tw_error *error)
{
    return s3_fetch_all(a->session, f, error);
}

/* ---- Places ---- */

static tw_status open_place(const remote_kind *kind, remote_place *p,
                            const dataset_request *request, tw_error *error)
{
    if (request->listing.size > 0) {
        buffer_add(&p->pinned, remote_listing_pinned(request->listing));
    }
    TRY(kind->open(p, request, error));
    if (p->client) {
        p->counts = &p->client->counts;
    }
    return p->label.failed || p->identity.failed || p->pinned.failed ? fail_memory(error) : TW_OK;
}

static void close_place(const remote_kind *kind, remote_place *p)
{
    kind->close(p);
    buffer_free(&p->label);
    buffer_free(&p->identity);
    buffer_free(&p->pinned);
}

static tw_status use_place(remote_place *p, interrupter stop, remote_use_fn *use, void *context,
                           tw_error *error)
{
    TRY(key_check(p->key, error));
    remote_access a = {p, NULL, S3_LISTING_CONNECTIONS, stop};
    if (p->client) {
        TRY(session_open(p->client, a.connections, stop, &a.session, error));
    }
    tw_status status = use(&a, context, error);
    session_close(a.session);
    return status;
}

tw_status remote_visit(const remote_kind *kind, const dataset_request *request, remote_use_fn *use,
                       void *context, tw_error *error)
{
    remote_place p = {0};
    tw_status status = open_place(kind, &p, request, error);
    if (status == TW_OK) {
        status = source_blame(use_place(&p, request->stop, use, context, error), "",
                              request->address, error);
    }
    close_place(kind, &p);
    return status;
}

typedef struct folder_lister {
    const remote_kind *kind;
    const char *prefix;
    source_listing *listing;
    uint64_t count;
} folder_lister;

static tw_status pass_on(void *context, const s3_object *o, bool is_folder, tw_error *error)
{
    folder_lister *f = context;
    f->count++;
    return f->listing->visit(f->listing->context, o, is_folder, error);
}

static tw_status list_folder(const remote_access *a, void *context, tw_error *error)
{
    folder_lister *f = context;
    source_listing *l = f->listing;
    slice key = a->place->key;
    char folder[KEY_MAX_BYTES + 1];
    slice prefix = key_as_folder(key, folder);
    slice label = buffer_slice(&a->place->label);
    text_skip(&label, f->prefix);
    l->bucket = (slice){label.data, label.size - (label.size > 0)};
    l->prefix_size = prefix.size;
    TRY(f->kind->list(a, prefix, l->by_folder, pass_on, f, error));
    if (f->count > 0 || l->is_folder || prefix.size == key.size) {
        return TW_OK;
    }
    tw_status found = f->kind->find(a, &(s3_search){&key, 1, pass_on, f}, error);
    return found == TW_NOT_FOUND ? TW_OK : found;
}

tw_status remote_list(const remote_kind *kind, const char *prefix, source_context *c,
                      const char *address, source_listing *l, tw_error *error)
{
    return remote_visit(kind, &(dataset_request){address, .stop = c->stop}, list_folder,
                        &(folder_lister){kind, prefix, l}, error);
}

/* ---- Reading ---- */

static tw_status describe(void *context, uint32_t object, s3_object *o, tw_error *error)
{
    remote_link *link = context;
    return remote_describe(link->dataset, object, link->text, o, error);
}

static uint64_t bytes_of(const object_read *reads, size_t count)
{
    uint64_t bytes = 0;
    for (size_t i = 0; i < count; i++) {
        bytes += reads[i].size;
    }
    return bytes;
}

tw_status remote_session(const dataset *d, source_link *given, s3_session **session,
                         tw_error *error)
{
    if (!given->state && !(given->state = calloc(1, sizeof(remote_link)))) {
        return fail_memory(error);
    }
    remote_link *link = given->state;
    s3_client *client = remote_place_of(d)->client;
    if (client && !link->session) {
        TRY(session_open(client, given->connections, given->stop, &link->session, error));
    }
    *session = link->session;
    return TW_OK;
}

#define SHUFFLE_BUFFER_READS 1024

static tw_status fetch(const dataset *d, source_link *given, object_read *reads, size_t count,
                       const object_read **failed, tw_error *error)
{
    remote *state = d->state;
    s3_session *session = NULL;
    TRY(remote_session(d, given, &session, error));
    remote_link *link = given->state;
    link->dataset = d;
    if (state->cache) {
        uint64_t wanted_bytes = bytes_of(reads, count);
        count = range_cache_serve(state->cache, &link->range_reader, reads, count);
        state->cached_bytes += wanted_bytes - bytes_of(reads, count);
    }
    s3_fetch f = {reads, count, describe, link};
    /* Many small reads are the samples of a shuffle buffer, whose blocks load side by side. */
    f.long_ranges = count >= SHUFFLE_BUFFER_READS;
    remote_access a = {&state->place, session, given->connections, given->stop};
    tw_status status = state->kind->fetch(&a, &f, error);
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
    error_prefix(error, "%.*s%s", SLICE_ARG(buffer_slice(&remote_place_of(d)->label)), key);
}

static void close_remote(dataset *d)
{
    remote *state = d->state;
    range_cache_close(state->cache);
    close_place(state->kind, &state->place);
    keys_release(state->listing.entries);
    free(state);
}

/* A cache that could not be used counts as a fallback. */
static void add_stats(const dataset *d, tw_transfer_stats *stats)
{
    const remote *state = d->state;
    stats->s3_requests = state->place.counts->requests;
    stats->s3_retries = state->place.counts->retries;
    stats->s3_bytes = state->place.counts->bytes;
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
    if (!folder || !folder[0] || state->listing.lacks_versions) {
        return TW_OK;
    }
    TRY(cache_read_limit(&limit_bytes, error));
    range_cache_request request = {folder, limit_bytes, .bytes = d->bytes, .entries = pieces};
    hasher both = {0};
    hasher_start(&both, CHECKSUM_SHA256);
    hasher_add(&both, checksum_bytes(&state->listing.identity));
    hasher_add(&both, (slice){(const char *)&pieces, sizeof pieces});
    bool hashed = hasher_finish(&both, &request.identity);
    hasher_close(&both);
    if (!hashed) {
        return fail_memory(error);
    }
    TRY(range_cache_open(&request, &state->cache, error));
    d->has_cache = state->cache != NULL;
    state->cache_problem = state->cache ? 0 : ENOSPC;
    return TW_OK;
}

static tw_status save_listing(const dataset *d, buffer *saved, tw_error *error)
{
    return remote_listing_save(&((const remote *)d->state)->listing, d, saved, error);
}

static tw_status write_manifest(const dataset *d, manifest_writer *w, buffer *root, tw_error *error)
{
    return remote_listing_write(&((const remote *)d->state)->listing, d, w, root, error);
}

static tw_status origin_of(const dataset *d, uint64_t sample, uint64_t *origin, tw_error *error)
{
    char text[TW_KEY_BYTES];
    s3_object o;
    TRY(remote_describe(d, sample, text, &o, error));
    *origin = o.etag.size > 0 ? mix64(o.size + 1) : 0;
    for (size_t i = 0; i < o.etag.size; i++) {
        *origin = mix64(*origin + (uint8_t)o.etag.data[i]);
    }
    return TW_OK;
}

static const dataset_ops remote_ops = {
    .is_remote = true,
    .caches_by_range = true,
    .fetch = fetch,
    .close_link = close_link,
    .name_key = name_key,
    .close = close_remote,
    .add_stats = add_stats,
    .use_cache = use_cache,
    .save_listing = save_listing,
    .origin = origin_of,
    .write_manifest = write_manifest,
};

/* ---- Opening ---- */

typedef struct opener {
    dataset *dataset;
    const dataset_request *request;
    cursor *root;
} opener;

static tw_status list_dataset(const remote_access *a, void *context, tw_error *error)
{
    const opener *o = context;
    remote *state = o->dataset->state;
    if (o->root) {
        return remote_listing_read(&state->listing, state->kind, a, o->dataset, o->root, error);
    }
    return remote_listing_make(&state->listing, state->kind, a, o->dataset, o->request, error);
}

tw_status remote_reopen(const remote_kind *kind, dataset *d, const dataset_request *request,
                        cursor *root, tw_error *error)
{
    remote *state = calloc(1, sizeof *state);
    if (!state || !(state->listing.entries = keys_new(LISTING_MEMORY_BYTES))) {
        free(state);
        return fail_memory(error);
    }
    state->kind = kind;
    state->ops = remote_ops;
    state->ops.name = kind->name;
    state->ops.offers_rdma = kind->offers_rdma;
    d->ops = &state->ops;
    d->state = state;
    remote_place *p = &state->place;
    TRY(open_place(kind, p, request, error));
    tw_status status =
        use_place(p, request->stop, list_dataset, &(opener){d, request, root}, error);
    if (status != TW_OK && status != TW_CANCELLED) {
        error_prefix(error, "%.*s%.*s", SLICE_ARG(buffer_slice(&p->label)), SLICE_ARG(p->key));
    }
    d->pinned = p->pinned.size > 0 ? buffer_text(&p->pinned) : NULL;
    return status;
}

tw_status remote_open(const remote_kind *kind, dataset *d, const dataset_request *request,
                      tw_error *error)
{
    return remote_reopen(kind, d, request, NULL, error);
}
