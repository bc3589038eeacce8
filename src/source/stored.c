#include "source/stored.h"

#include "base/io.h"
#include "store/list.h"
#include "store/segment.h"

#include <stdio.h>
#include <stdlib.h>

typedef struct stored {
    tw_store *store;
    int pin_fd;
    char bucket[BUCKET_MAX_BYTES + 1];
    buffer segments; /* each file's id, a uint32_t */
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
    tw_store_close(state->store);
    buffer_free(&state->segments);
    free(state);
}

static const source_ops stored_ops = {
    .name = "store",
    .open_file = open_file,
    .block_sums = block_sums,
    .fail_file = fail_file,
    .name_key = name_key,
    .close = close_stored,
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

typedef struct known_segment {
    uint32_t id;
    uint32_t file;
} known_segment;

typedef struct lister {
    dataset *dataset;
    const dataset_request *request;
    buffer known; /* by id */
    known_segment last;
} lister;

/* Leaves the segment's entry, which may be new, in `l->last`. */
static tw_status find_file(lister *l, uint32_t id, tw_error *error)
{
    dataset *d = l->dataset;
    size_t low = 0;
    for (size_t high = d->file_count; low < high;) {
        size_t middle = (low + high) / 2;
        l->last = BUFFER_ITEMS(l->known, known_segment)[middle];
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
    if (!BUFFER_PUSH(&l->known, known_segment) || segments->failed || d->uses.failed) {
        return fail_memory(error);
    }
    known_segment *place = &BUFFER_ITEMS(l->known, known_segment)[low];
    memmove(place + 1, place, (d->file_count - low) * sizeof *place);
    *place = l->last = (known_segment){id, d->file_count++};
    return TW_OK;
}

static tw_status add_object(void *context, const object *o, tw_error *error)
{
    lister *l = context;
    dataset *d = l->dataset;
    if (!dataset_wants(d, l->request, o->key, o->size == 0)) {
        return TW_OK;
    }
    TRY(dataset_add_sample(d, l->request, o->key, extents_crc(o->extents), error));
    slice extents = o->extents;
    for (extent e; extent_next(&extents, &e);) {
        if (e.size == 0 && o->size > 0) {
            continue;
        }
        TRY(e.segment == l->last.id ? TW_OK : find_file(l, e.segment, error));
        file_use *use = &BUFFER_ITEMS(d->uses, file_use)[l->last.file];
        use->first = MIN(use->first, e.offset);
        use->end = MAX(use->end, e.offset + e.size);
        TRY(dataset_add_location(d, (location){e.offset, l->last.file, e.size, e.crc, 0}, error));
    }
    return TW_OK;
}

static tw_status list_objects(lister *l, tw_store *store, url name, tw_error *error)
{
    dataset *d = l->dataset;
    if (!l->request->one_object) {
        char folder[KEY_MAX_BYTES + 1];
        url under = {name.bucket, key_as_folder(name.key, folder)};
        d->base_size = under.key.size;
        TRY(list_at_once(store, under, false, add_object, l, error));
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

static tw_status take_snapshot(lister *l, stored *state, url name, tw_error *error)
{
    tw_status status = tw_store_open(l->request->store, NULL, &state->store, error);
    if (status == TW_NOT_FOUND) {
        error_prefix(error, "%s", l->request->address);
    }
    TRY(status);
    TRY(store_pin(state->store, &state->pin_fd, error));
    TRY(list_objects(l, state->store, name, error));
    /* From here on the snapshot needs no catalog, and SQLite's connections must not cross a fork.
     */
    store_disconnect(state->store);

    uint64_t first = 0;
    for (size_t i = 0; i < BUFFER_COUNT(l->known, known_segment); i++) {
        uint32_t id = BUFFER_ITEMS(l->known, known_segment)[i].id;
        store_unpin(state->pin_fd, first, id);
        first = id + (uint64_t)1;
    }
    store_unpin(state->pin_fd, first, UINT32_MAX);
    return TW_OK;
}

tw_status stored_list(dataset *d, const dataset_request *request, tw_error *error)
{
    url name;
    TRY((request->one_object ? url_parse_object : url_parse)(request->address, &name, error));
    stored *state = calloc(1, sizeof *state);
    if (!state) {
        return fail_memory(error);
    }
    d->ops = &stored_ops;
    d->state = state;
    d->reads_in_bulk = true;
    state->pin_fd = -1;
    snprintf(state->bucket, sizeof state->bucket, "%.*s", SLICE_ARG(name.bucket));
    lister l = {.dataset = d, .request = request};
    tw_status status = take_snapshot(&l, state, name, error);
    buffer_free(&l.known);
    return status;
}
