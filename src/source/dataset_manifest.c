/* The table is made ready by the *group*: its pages are checked, and then its locations, as a saved
 * manifest may come from anywhere. */
#include "source/dataset_manifest.h"

#include "source/source.h"

#include <stdlib.h>

#define GROUP_SHIFT 12
#define GROUPS_AT_ONCE 32

struct table_groups {
    _Atomic uint64_t unready;
    atomic_bool ready[];
};

tw_status dataset_write_manifest(const dataset *d, manifest_writer *w, buffer *root,
                                 tw_error *error)
{
    const uint64_t numbers[] = {d->stamp,        d->address_size,    d->base_size,
                                d->file_count,   d->bytes,           d->extra_bytes,
                                d->names_digest, d->versions_digest, d->patterns.size > 0};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        buffer_put_varint(root, numbers[i]);
    }
    paged_write_array(w, buffer_slice(&d->locations), sizeof(location), root);
    paged_write_array(w, buffer_slice(&d->overflow), sizeof(location), root);
    TRY(keys_write(d->keys, w, root, error));
    return d->ops->write_manifest(d, w, root, error);
}

static tw_status read_root(dataset *d, cursor *root, tw_error *error)
{
    d->stamp = cursor_varint(root);
    d->address_size = cursor_varint(root);
    d->base_size = cursor_varint(root);
    d->file_count = (uint32_t)cursor_varint(root);
    d->bytes = cursor_varint(root);
    d->extra_bytes = cursor_varint(root);
    d->names_digest = cursor_varint(root);
    d->versions_digest = cursor_varint(root);
    if (cursor_varint(root)) {
        buffer_add_byte(&d->patterns, '\0');
    }
    d->locations = buffer_view(paged_array(d->pages, root, sizeof(location)));
    d->overflow = buffer_view(paged_array(d->pages, root, sizeof(location)));
    d->count = BUFFER_COUNT(d->locations, location);
    keys_take_paged(d->keys, d->pages, root, d->base_size);
    if (root->failed || d->stamp == 0 || d->count == 0 || d->count > DATASET_SAMPLES_MAX ||
        d->file_count == 0 || d->extra_bytes > d->bytes || d->bytes > INT64_MAX) {
        return fail_damaged_manifest(error);
    }
    uint64_t groups = divide_up(d->count, 1U << GROUP_SHIFT);
    if (d->patterns.failed || !(d->groups = calloc(1, sizeof *d->groups + groups))) {
        return fail_memory(error);
    }
    d->groups->unready = groups;
    return TW_OK;
}

static tw_status reopen(dataset *d, dataset_request request, cursor *root, tw_error *error)
{
    TRY(read_root(d, root, error));
    /* The rest of the address was a pattern. */
    char *folder = strndup(request.address, d->address_size);
    if (!folder) {
        return fail_memory(error);
    }
    const source_ops *source = source_of(request.address);
    request.address = folder;
    tw_status status = source == source_of(folder) ? source->reopen(d, &request, root, error)
                                                   : fail_damaged_manifest(error);
    free(folder);
    return status;
}

tw_status dataset_open_manifest(const dataset_request *request, paged *pages, cursor *root,
                                dataset **opened, tw_error *error)
{
    dataset *d = *opened = dataset_new();
    if (!d) {
        return fail_memory(error);
    }
    d->pages = paged_retain(pages);
    return reopen(d, *request, root, error);
}

/* ---- Groups ---- */

static slice group_of(const dataset *d, uint64_t group)
{
    uint64_t first = group << GROUP_SHIFT;
    return (slice){(const char *)dataset_first(d, first),
                   MIN(d->count - first, 1U << GROUP_SHIFT) * sizeof(location)};
}

static inline bool lies_in_file(const dataset *d, const location *l)
{
    if (l->file >= d->file_count || d->uses.size == 0) {
        return l->file < d->file_count && l->offset < INT64_MAX;
    }
    const file_use *use = &BUFFER_ITEMS(d->uses, file_use)[l->file];
    return l->offset >= use->first && l->offset <= use->end && l->size <= use->end - l->offset;
}

static tw_status check_overflow(const dataset *d, const location *l, tw_error *error)
{
    for (uint32_t before = 0; l->next != 0;) {
        if (l->next <= before || l->next > BUFFER_COUNT(d->overflow, location)) {
            return fail_damaged_manifest(error);
        }
        before = l->next;
        l = dataset_next(d, l);
        TRY(paged_need(d->pages, paged_offset(d->pages, l), sizeof *l, error));
        if (!lies_in_file(d, l)) {
            return fail_damaged_manifest(error);
        }
    }
    return TW_OK;
}

/* It reads past the mapping, as a process may need little of a group. */
static tw_status check_group(const dataset *d, uint64_t group, tw_error *error)
{
    slice bytes = group_of(d, group);
    location part[1024];
    for (size_t at = 0; at < bytes.size; at += sizeof part) {
        size_t size = MIN(bytes.size - at, sizeof part);
        TRY(manifest_read(&d->pages->manifest, paged_offset(d->pages, bytes.data + at), size, part,
                          error));
        for (const location *l = part; l < part + size / sizeof *l; l++) {
            if (!lies_in_file(d, l)) {
                return fail_damaged_manifest(error);
            }
            if (l->next != 0) {
                TRY(check_overflow(d, l, error));
            }
        }
    }
    d->groups->unready -= !atomic_exchange(&d->groups->ready[group], true);
    return TW_OK;
}

static tw_status make_ready(const dataset *d, const uint64_t *groups, size_t count, tw_error *error)
{
    buffer missing = {0};
    for (size_t i = 0; i < count; i++) {
        slice bytes = group_of(d, groups[i]);
        manifest_want(&d->pages->manifest, paged_offset(d->pages, bytes.data), bytes.size,
                      &missing);
    }
    TRY(paged_fill(d->pages, &missing, error));
    for (size_t i = 0; i < count; i++) {
        if (!d->groups->ready[groups[i]]) {
            TRY(check_group(d, groups[i], error));
        }
    }
    return TW_OK;
}

tw_status dataset_need(const dataset *d, const uint64_t *objects, size_t count, tw_error *error)
{
    bool is_huge = d->groups && paged_is_huge(d->pages);
    if (!d->groups || (d->groups->unready == 0 && !is_huge)) {
        return TW_OK;
    }
    uint64_t groups[GROUPS_AT_ONCE];
    size_t wanted = 0;
    for (uint64_t i = 0, last = UINT64_MAX; i < count; i++) {
        uint64_t group = objects[i] >> GROUP_SHIFT;
        if (group == last) {
            continue;
        }
        last = group;
        if (is_huge) {
            paged_touch(d->pages);
        }
        if (!d->groups->ready[group]) {
            groups[wanted++] = group;
        }
        if (wanted == GROUPS_AT_ONCE) {
            TRY(make_ready(d, groups, wanted, error));
            wanted = 0;
        }
    }
    return make_ready(d, groups, wanted, error);
}

tw_status dataset_need_all(const dataset *d, tw_error *error)
{
    uint64_t objects[GROUPS_AT_ONCE];
    for (uint64_t next = 0; d->groups && next < d->count;) {
        size_t count = 0;
        for (; count < GROUPS_AT_ONCE && next < d->count; next += 1U << GROUP_SHIFT) {
            objects[count++] = next;
        }
        TRY(dataset_need(d, objects, count, error));
    }
    return TW_OK;
}

tw_status dataset_copy_table(dataset *d, uint64_t most_bytes, tw_error *error)
{
    if (!d->groups || d->locations.size > most_bytes) {
        return TW_OK;
    }
    TRY(dataset_need_all(d, error));
    buffer copy = {0};
    tw_status status =
        buffer_extend(&copy, d->locations.size)
            ? manifest_read(&d->pages->manifest, paged_offset(d->pages, d->locations.data),
                            copy.size, copy.data, error)
            : fail_memory(error);
    if (status != TW_OK) {
        buffer_free(&copy);
        return status;
    }
    d->locations = copy;
    free(d->groups);
    d->groups = NULL;
    return TW_OK;
}
