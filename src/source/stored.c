#include "source/stored.h"

#include "base/io.h"
#include "base/numbers.h"
#include "s3/client/fetch.h"
#include "store/catalog/replica.h"
#include "store/kept.h"
#include "store/read/list.h"
#include "store/segments.h"

#include <stdio.h>
#include <stdlib.h>

/* Segments whose ids are this close are looked up together. */
#define SEGMENT_GAP_MAX 1024

/* Far past the end of any segment. */
#define SEGMENT_END_MAX (1024 * GIB)

typedef struct known_segment {
    uint32_t id;
    uint32_t file;
} known_segment;

typedef struct stored {
    tw_store *store;
    uint64_t stamp; /* for kept_store_close */
    int pin_fd;
    char bucket[URL_BUCKET_MAX_BYTES + 1];
    buffer segments; /* each file's id, a uint32_t */
    buffer known;    /* a known_segment for each file, by id; only while it is opened */

    /* Of a shared store. */
    lease *lease;
    buffer sizes; /* of each file, a uint64_t; 0 if compaction has replaced it */
    buffer uses;  /* the dataset's, if it is streamed */
} stored;

static uint32_t segment_of(const dataset *d, uint32_t file)
{
    return BUFFER_ITEMS(((const stored *)d->state)->segments, uint32_t)[file];
}

static extent extent_of(const dataset *d, const location *l)
{
    return (extent){segment_of(d, l->file), l->size, l->offset, l->crc};
}

static tw_status open_file(const dataset *d, uint32_t file, int *fd, tw_error *error)
{
    return segment_open(((const stored *)d->state)->store, segment_of(d, file), fd, error);
}

static tw_status block_sums(const dataset *d, const location *l, buffer *sums, tw_error *error)
{
    reader r = {.store = ((const stored *)d->state)->store, .sums = *sums};
    extent e = extent_of(d, l);
    tw_status status = reader_load_sums(&r, &e, error);
    *sums = r.sums;
    r.sums = (buffer){0};
    reader_close(&r);
    return status;
}

static tw_status fail_file(const dataset *d, uint32_t file, bool cut_short, tw_error *error)
{
    return (cut_short ? fail_cut_short : fail_mismatch)(segment_of(d, file), error);
}

static void name_key(const dataset *d, const char *key, tw_error *error)
{
    error_name_object(error, (url){slice_of(((const stored *)d->state)->bucket), slice_of(key)});
}

static void close_stored(dataset *d)
{
    stored *state = d->state;
    io_close(&state->pin_fd);
    if (state->lease) {
        state->store->backend->segments->close_lease(state->lease);
    }
    kept_store_close(state->store, state->stamp);
    buffer_free(&state->sizes);
    buffer_free(&state->uses);
    buffer_free(&state->segments);
    buffer_free(&state->known);
    free(state);
}

/* A shared store's own descriptor holds locks only for moments, and only against other ones. */
static void share_with_children(dataset *d)
{
    const stored *state = d->state;
    io_share_with_children(state->pin_fd);
    if (!store_is_remote(state->store)) {
        io_share_with_children(state->store->locks_fd);
    }
}

static tw_status write_manifest(const dataset *d, manifest_writer *w, buffer *root, tw_error *error)
{
    const stored *state = d->state;
    buffer_add(root, buffer_slice(&state->segments));
    buffer_add(root, buffer_slice(d->uses.size > 0 ? &d->uses : &state->uses));
    return TW_OK;
}

static const dataset_ops stored_ops = {
    .name = "store",
    .is_checksummed = true,
    .open_file = open_file,
    .block_sums = block_sums,
    .fail_file = fail_file,
    .name_key = name_key,
    .close = close_stored,
    .share_with_children = share_with_children,
    .write_manifest = write_manifest,
};

tw_status stored_read(const dataset *d, uint64_t sample, reader *r, bytes_fn *take, void *context,
                      tw_error *error)
{
    r->store = ((const stored *)d->state)->store;
    for (const location *l = dataset_first(d, sample); l; l = dataset_next(d, l)) {
        extent e = extent_of(d, l);
        TRY(reader_read(r, &e, take, context, error));
    }
    return TW_OK;
}

/* ---- Shared stores ---- */

static tw_status fill(const dataset *d, uint32_t file, int fd, const file_span *ranges,
                      size_t count, tw_error *error)
{
    const tw_store *store = ((const stored *)d->state)->store;
    return store->backend->segments->fetch(store, segment_of(d, file), fd, ranges, count,
                                           FETCH_EXACT, error);
}

static tw_status prefill(const dataset *d, object_read *reads, size_t count, uint64_t memory_bytes,
                         tw_error *error)
{
    const tw_store *store = ((const stored *)d->state)->store;
    for (size_t i = 0; i < count; i++) {
        reads[i].object = segment_of(d, reads[i].object);
    }
    return store->backend->segments->prefetch(store, reads, count, memory_bytes, error);
}

static remote_info remote_of(const dataset *d)
{
    const tw_store *store = ((const stored *)d->state)->store;
    return store->backend->segments->describe(store);
}

typedef struct describer {
    const dataset *dataset;
    buffer key;
} describer;

static tw_status fail_overtaken(const stored *state, tw_error *error)
{
    return fail(error, TW_CHANGED, "%s: compaction has overtaken this reader; open it again",
                state->store->name);
}

static tw_status describe_segment(void *context, uint32_t file, s3_object *o, tw_error *error)
{
    describer *who = context;
    const stored *state = who->dataset->state;
    uint64_t size = BUFFER_ITEMS(state->sizes, uint64_t)[file];
    if (size == 0) {
        return fail_overtaken(state, error);
    }
    char name[SEGMENT_PATH_BYTES];
    segment_path(segment_of(who->dataset, file), name);
    buffer_clear(&who->key);
    buffer_printf(&who->key, "%s%s", remote_of(who->dataset).prefix, name);
    *o = (s3_object){buffer_slice(&who->key), .size = size};
    return who->key.failed ? fail_memory(error) : TW_OK;
}

static tw_status fetch(const dataset *d, source_link *link, object_read *reads, size_t count,
                       const object_read **failed, tw_error *error)
{
    s3_session *session = link->state;
    if (!session) {
        TRY(session_open(remote_of(d).client, link->connections, link->stop, &session, error));
        link->state = session;
    }
    describer who = {d};
    s3_fetch f = {reads, count, describe_segment, &who, .long_ranges = true};
    tw_status status = s3_fetch_all(session, &f, error);
    buffer_free(&who.key);
    *failed = f.failed;
    return status;
}

static void close_link(source_link *link)
{
    session_close(link->state);
}

static void add_stats(const dataset *d, tw_transfer_stats *stats)
{
    const s3_counts *counts = &remote_of(d).client->counts;
    stats->s3_requests = counts->requests;
    stats->s3_retries = counts->retries;
    stats->s3_bytes = counts->bytes;
}

static tw_status after_fork(dataset *d, tw_error *error)
{
    const stored *state = d->state;
    return state->store->backend->segments->after_fork(state->store, state->lease, error);
}

#define SHARED_OPS                                                                                 \
    .name = "store", .is_checksummed = true, .fetch = fetch, .close_link = close_link,             \
    .open_file = open_file, .block_sums = block_sums, .fail_file = fail_file,                      \
    .name_key = name_key, .close = close_stored, .add_stats = add_stats, .after_fork = after_fork, \
    .share_with_children = share_with_children, .write_manifest = write_manifest

static const dataset_ops cached_ops = {SHARED_OPS, .files_are_cache = true, .fill = fill,
                                       .prefill = prefill};

/* A dataset that the cache cannot hold would only push itself out of it, so it passes it by. */
static const dataset_ops streamed_ops = {SHARED_OPS, .is_remote = true};

static int compare_ids(const void *a, const void *b)
{
    return ORDER(((const known_segment *)a)->id, ((const known_segment *)b)->id);
}

static tw_status find_sizes(dataset *d, catalog *c, tw_error *error)
{
    stored *state = d->state;
    uint64_t *sizes = buffer_extend(&state->sizes, d->file_count * sizeof *sizes);
    if (!sizes) {
        return fail_memory(error);
    }
    memset(sizes, 0, state->sizes.size);
    const known_segment *known = BUFFER_ITEMS(state->known, known_segment);
    buffer rows = {0};
    tw_status status = TW_OK;
    for (size_t first = 0, end = 1; status == TW_OK && first < d->file_count; first = end++) {
        while (end < d->file_count && known[end].id - known[end - 1].id <= SEGMENT_GAP_MAX) {
            end++;
        }
        buffer_clear(&rows);
        status = catalog_remote_segments(c, known[first].id, known[end - 1].id, &rows, error);
        for (size_t i = 0; i < BUFFER_COUNT(rows, segment_row); i++) {
            const segment_row *row = &BUFFER_ITEMS(rows, segment_row)[i];
            const known_segment *used = bsearch(&(known_segment){row->id}, known + first,
                                                end - first, sizeof *known, compare_ids);
            if (used) {
                sizes[used->file] = row->size;
            }
        }
    }
    buffer_free(&rows);
    return status;
}

static tw_status choose_cache_or_stream(dataset *d, tw_error *error)
{
    stored *state = d->state;
    uint64_t footprint = 0;
    for (uint32_t i = 0; i < d->file_count; i++) {
        footprint +=
            BUFFER_ITEMS(d->uses, file_use)[i].end - BUFFER_ITEMS(d->uses, file_use)[i].first;
    }
    bool fits = footprint <= remote_of(d).cacheable_bytes;
    d->ops = fits ? &cached_ops : &streamed_ops;
    d->wants_long_runs = true;
    catalog *c = NULL;
    TRY(store_begin(state->store, false, &c, error));
    TRY(store_end(state->store, c, find_sizes(d, c, error), error));
    if (!fits) {
        state->uses = d->uses;
        d->uses = (buffer){0};
        for (uint32_t i = 0; i < d->file_count; i++) {
            if (BUFFER_ITEMS(state->sizes, uint64_t)[i] == 0) {
                return fail_overtaken(state, error);
            }
        }
    }
    return state->store->backend->segments->open_lease(state->store, buffer_slice(&state->segments),
                                                       &state->lease, error);
}

/* ---- Listing ---- */

typedef struct lister {
    dataset *dataset;
    const dataset_request *request;
    uint64_t keys;
    known_segment last;
} lister;

/* Leaves the segment's entry, which may be new, in `l->last`. */
static tw_status find_file(lister *l, uint32_t id, tw_error *error)
{
    dataset *d = l->dataset;
    buffer *known = &((stored *)d->state)->known;
    size_t low = 0;
    for (size_t high = d->file_count; low < high;) {
        size_t middle = (low + high) / 2;
        l->last = BUFFER_ITEMS(*known, known_segment)[middle];
        if (l->last.id == id) {
            return TW_OK;
        }
        if (l->last.id < id) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    buffer *segments = &((stored *)d->state)->segments;
    buffer_append(segments, &id, sizeof id);
    buffer_append(&d->uses, &(file_use){UINT64_MAX, 0}, sizeof(file_use));
    if (!BUFFER_PUSH(known, known_segment) || segments->failed || d->uses.failed) {
        return fail_memory(error);
    }
    known_segment *place = &BUFFER_ITEMS(*known, known_segment)[low];
    memmove(place + 1, place, (d->file_count - low) * sizeof *place);
    *place = l->last = (known_segment){id, d->file_count++};
    return TW_OK;
}

static tw_status add_object(void *context, const object *o, tw_error *error)
{
    lister *l = context;
    dataset *d = l->dataset;
    if (++l->keys > DATASET_LARGE_KEYS && l->request->is_large && d->stamp != 0) {
        *l->request->is_large = true;
        return fail_cancelled(error);
    }
    if (!dataset_wants(d, l->request, o->key, o->size == 0)) {
        return TW_OK;
    }
    TRY(dataset_add_sample(d, l->request, o->key, extents_crc(o->extents), error));
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        if (e.size == 0 && o->size > 0) {
            continue;
        }
        if (e.segment != l->last.id) {
            TRY(find_file(l, e.segment, error));
        }
        file_use *use = &BUFFER_ITEMS(d->uses, file_use)[l->last.file];
        use->first = MIN(use->first, e.offset);
        use->end = MAX(use->end, e.offset + e.size);
        TRY(dataset_add_location(d, (location){e.offset, l->last.file, e.size, e.crc, 0}, error));
    }
    return TW_OK;
}

/* The dataset has a stamp only if that is the same before and after the listing. */
static tw_status list_folder(lister *l, tw_store *store, url folder, tw_error *error)
{
    dataset *d = l->dataset;
    if (l->request->wants_stamp || l->request->is_large) {
        TRY(list_stamp(store, folder, &d->stamp, error));
    }
    TRY(list_at_once(store, folder, false, add_object, l, error));
    uint64_t after = 0;
    if (l->request->wants_stamp && d->count > 0) {
        TRY(list_stamp(store, folder, &after, error));
    }
    d->stamp = d->stamp == after ? after : 0;
    return TW_OK;
}

static tw_status list_objects(lister *l, tw_store *store, url name, tw_error *error)
{
    dataset *d = l->dataset;
    if (!l->request->one_object) {
        char folder[KEY_MAX_BYTES + 1];
        url under = {name.bucket, key_as_folder(name.key, folder)};
        d->base_size = under.key.size;
        TRY(list_folder(l, store, under, error));
    }
    if (d->count == 0) {
        dataset_take_one(d, name.key);
        TRY(list_at_once(store, name, true, add_object, l, error));
    }
    if (d->count == 0) {
        return fail(error, TW_NOT_FOUND, "%s: %s; `tensorwell ls` shows what there is",
                    l->request->address,
                    l->request->one_object ? "no such object" : "there are no objects here");
    }
    return TW_OK;
}

/* ---- Opening ---- */

/* Pins every segment, before anything is read from the catalog. */
static tw_status begin_opening(dataset *d, const dataset_request *request, url *name,
                               uint64_t *kept_stamp, tw_error *error)
{
    TRY((request->one_object ? url_parse_object : url_parse)(request->address, name, error));
    stored *state = calloc(1, sizeof *state);
    if (!state) {
        return fail_memory(error);
    }
    d->ops = &stored_ops;
    d->state = state;
    d->reads_in_bulk = true;
    state->pin_fd = -1;
    snprintf(state->bucket, sizeof state->bucket, "%.*s", SLICE_ARG(name->bucket));
    tw_store_options options = {sizeof options, .cache_dir = request->cache_dir,
                                .cache_bytes = request->cache_bytes};
    tw_status status = request->is_brief
                           ? kept_store_open(request->store, &state->store, kept_stamp, error)
                           : tw_store_open(request->store, &options, &state->store, error);
    if (status == TW_NOT_FOUND) {
        error_prefix(error, "%s", request->address);
    }
    TRY(status);
    return store_pin(state->store, &state->pin_fd, error);
}

/* Leaves only the dataset's segments pinned. */
static tw_status end_opening(dataset *d, uint64_t kept_stamp, tw_error *error)
{
    stored *state = d->state;
    if (store_is_remote(state->store)) {
        TRY(choose_cache_or_stream(d, error));
    }
    /* From here on the dataset needs no catalog, but the next one may. */
    state->stamp = store_is_remote(state->store) ? 0 : kept_stamp;
    if (!state->stamp) {
        store_disconnect(state->store);
    }

    uint64_t first = 0;
    for (size_t i = 0; i < d->file_count; i++) {
        uint32_t id = BUFFER_ITEMS(state->known, known_segment)[i].id;
        store_unpin(state->pin_fd, first, id);
        first = id + (uint64_t)1;
    }
    store_unpin(state->pin_fd, first, UINT32_MAX);
    buffer_free(&state->known);
    return TW_OK;
}

tw_status stored_open(dataset *d, const dataset_request *request, tw_error *error)
{
    url name;
    uint64_t kept_stamp = 0;
    TRY(begin_opening(d, request, &name, &kept_stamp, error));
    TRY(list_objects(&(lister){d, request}, ((stored *)d->state)->store, name, error));
    return end_opening(d, kept_stamp, error);
}

static tw_status read_segments(dataset *d, cursor *root, tw_error *error)
{
    stored *state = d->state;
    buffer_add(&state->segments, cursor_bytes(root, d->file_count * sizeof(uint32_t)));
    buffer_add(&d->uses, cursor_bytes(root, d->file_count * sizeof(file_use)));
    if (root->failed) {
        return fail_damaged_manifest(error);
    }
    known_segment *known = buffer_extend(&state->known, d->file_count * sizeof *known);
    if (!known || state->segments.failed || d->uses.failed) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; i < d->file_count; i++) {
        known[i] = (known_segment){segment_of(d, i), i};
    }
    qsort(known, d->file_count, sizeof *known, compare_ids);
    for (uint32_t i = 0; i < d->file_count; i++) {
        const file_use *use = &BUFFER_ITEMS(d->uses, file_use)[i];
        if (use->first > use->end || use->end > SEGMENT_END_MAX ||
            known[i].id <= (i > 0 ? known[i - 1].id : 0)) {
            return fail_damaged_manifest(error);
        }
    }
    return TW_OK;
}

tw_status stored_reopen(dataset *d, const dataset_request *request, cursor *root, tw_error *error)
{
    url name;
    char folder[KEY_MAX_BYTES + 1];
    uint64_t kept_stamp = 0;
    uint64_t stamp = 0;
    TRY(begin_opening(d, request, &name, &kept_stamp, error));
    name.key = key_as_folder(name.key, folder);
    TRY(list_stamp(((stored *)d->state)->store, name, &stamp, error));
    if (stamp != d->stamp) {
        return fail(error, TW_CHANGED, "%s has changed since its manifest was made",
                    request->address);
    }
    TRY(read_segments(d, root, error));
    return end_opening(d, kept_stamp, error);
}
