#include "source/dataset.h"

#include "base/crc32c.h"
#include "source/glob.h"

#include <inttypes.h>
#include <stdlib.h>

#define SAMPLES_PER_POLL 4096
#define LOCATION_BYTES GIB
#define KEYS_MEMORY_BYTES (16 * MIB)

dataset *dataset_new(void)
{
    dataset *d = calloc(1, sizeof *d);
    if (d && !(d->keys = keys_new(KEYS_MEMORY_BYTES))) {
        free(d);
        return NULL;
    }
    return d;
}

void dataset_close(dataset *d)
{
    if (d) {
        if (d->state) {
            d->ops->close(d);
        }
        buffer_free(&d->locations);
        buffer_free(&d->overflow);
        buffer_free(&d->uses);
        buffer_free(&d->patterns);
        buffer_free(&d->named);
        keys_release(d->keys);
        paged_release(d->pages);
        free(d->groups);
        free(d);
    }
}

void dataset_add_stats(const dataset *d, tw_transfer_stats *stats)
{
    if (d->ops->add_stats) {
        d->ops->add_stats(d, stats);
    }
}

void dataset_share_with_children(dataset *d)
{
    if (d->ops->share_with_children) {
        d->ops->share_with_children(d);
    }
}

tw_status dataset_after_fork(dataset *d, tw_error *error)
{
    return d->ops->after_fork ? d->ops->after_fork(d, error) : TW_OK;
}

tw_status dataset_use_cache(dataset *d, const char *folder, uint64_t limit_bytes, uint64_t pieces,
                            tw_error *error)
{
    return d->ops->use_cache ? d->ops->use_cache(d, folder, limit_bytes, pieces, error) : TW_OK;
}

tw_status dataset_save_listing(const dataset *d, buffer *listing, tw_error *error)
{
    return d->ops->save_listing ? d->ops->save_listing(d, listing, error) : TW_OK;
}

tw_status dataset_origin(const dataset *d, uint64_t sample, uint64_t *origin, tw_error *error)
{
    *origin = 0;
    return d->ops->origin ? d->ops->origin(d, sample, origin, error) : TW_OK;
}

void dataset_count_extras(dataset *d)
{
    d->names_digest += d->extra_names_digest + d->extra_bytes;
    d->versions_digest += d->extra_versions_digest;
    d->extra_names_digest = d->extra_versions_digest = d->extra_bytes = 0;
}

void dataset_name_sample(const dataset *d, uint64_t sample, tw_error *error)
{
    char key[TW_KEY_BYTES];
    if (keys_get(d->keys, sample, key, NULL) == TW_OK) {
        d->ops->name_key(d, key, error);
    }
}

void dataset_take_one(dataset *d, slice key)
{
    const char *slash = memrchr(key.data, '/', key.size);
    d->base_size = slash ? (size_t)(slash + 1 - key.data) : 0;
    d->unfiltered = true;
}

static unsigned count_parts(slice name)
{
    unsigned parts = 1;
    for (size_t i = 0; i < name.size; i++) {
        parts += name.data[i] == '/';
    }
    return parts;
}

static int compare_name(const void *name, const void *other)
{
    return slice_compare(*(const slice *)name, slice_of(*(const char *const *)other));
}

static const char *const *find_name(const dataset_request *request, slice name)
{
    return (const char *const *)bsearch(&name, (const void *)request->names, request->name_count,
                                        sizeof *request->names, compare_name);
}

static bool is_selected(const dataset *d, const dataset_request *request, slice name, bool *matches)
{
    *matches = (!request->glob || glob_matches(&d->patterns, name)) &&
               (!request->names || find_name(request, name));
    return *matches && (!request->wants || request->wants(request->context, name));
}

bool dataset_wants(dataset *d, const dataset_request *request, slice key, bool empty)
{
    slice name = slice_from(key, MIN(d->base_size, key.size));
    if (empty && slice_ends_with(key, slice_of("/")) && !request->keep_markers) {
        if (request->unselected) {
            request->unselected(request->context, name, false);
        }
        return false;
    }
    const char *const *named = d->named.size > 0 ? find_name(request, name) : NULL;
    if (named) {
        d->named.data[named - request->names] = true;
    }
    if (request->depth > 0 && count_parts(name) > request->depth) {
        return false;
    }
    bool matches = false;
    if (d->unfiltered || is_selected(d, request, name, &matches)) {
        return true;
    }
    bool extra = request->unselected && request->unselected(request->context, name, matches);
    d->has_extras |= extra;
    d->passed_over += !extra;
    return extra;
}

tw_status dataset_add_sample(dataset *d, const dataset_request *request, slice key,
                             uint32_t version, tw_error *error)
{
    uint64_t most = request->has_wide_numbers ? DATASET_SAMPLES_MAX : DATASET_FILES_MAX;
    if (d->count == most || d->file_count == DATASET_FILES_MAX) {
        return fail(error, TW_INVALID, "%s: a dataset here holds at most %" PRIu64 " objects",
                    request->address, d->count);
    }
    if (++d->count % SAMPLES_PER_POLL == 0) {
        TRY(interrupter_check(request->stop, error));
    }
    TRY(keys_add(d->keys, key, error));
    slice name = slice_from(key, d->base_size);
    d->latest_is_extra = d->has_extras && !is_selected(d, request, name, &(bool){0});
    uint64_t *names = d->latest_is_extra ? &d->extra_names_digest : &d->names_digest;
    uint64_t *versions = d->latest_is_extra ? &d->extra_versions_digest : &d->versions_digest;
    /* Saved states hold these, so they cannot change. */
    *names = mix64(mix64(*names + d->bytes - d->extra_bytes) + crc32c(name.data, name.size));
    *versions = mix64(*versions + version + 1);
    return request->visit ? request->visit(request->context, name, error) : TW_OK;
}

tw_status dataset_add_location(dataset *d, location l, tw_error *error)
{
    bool first = BUFFER_COUNT(d->locations, location) < d->count;
    buffer *list = first ? &d->locations : &d->overflow;
    buffer_append(list, &l, sizeof l);
    if (list->failed || BUFFER_COUNT(d->overflow, location) > UINT32_MAX) {
        return fail_memory(error);
    }
    d->bytes += l.size;
    d->extra_bytes += d->latest_is_extra ? l.size : 0;
    if (!first) {
        location *head = &BUFFER_ITEMS(d->locations, location)[d->count - 1];
        uint32_t added = (uint32_t)BUFFER_COUNT(d->overflow, location);
        (head->next ? &BUFFER_ITEMS(d->overflow, location)[added - 2] : head)->next = added;
    }
    return TW_OK;
}

tw_status dataset_add_whole_file(dataset *d, location first, uint64_t size, tw_error *error)
{
    location at = first;
    do {
        at.size = (uint32_t)MIN(size - at.offset, LOCATION_BYTES);
        TRY(dataset_add_location(d, at, error));
        at.offset += at.size;
    } while (at.offset < size);
    return TW_OK;
}
