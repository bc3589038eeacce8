#include "source/keys.h"

#include "base/buffer.h"
#include "base/io.h"

#include <errno.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define GROUP_KEYS 16

/* Where a group lies among a manifest's groups. */
typedef struct group_place {
    uint64_t start;
    uint64_t size;
} group_place;

struct keys {
    atomic_uint references;
    uint64_t serial;
    uint64_t memory_bytes;
    uint64_t count;
    buffer starts; /* of each group, a uint64_t */
    int spill_fd;  /* holds the first `spilled` bytes of the groups */
    uint64_t spilled;
    buffer tail; /* holds the rest */
    size_t last_size;
    char last[TW_KEY_BYTES];

    /* In place of those. */
    paged *pages;
    slice groups;
    slice places;
    size_t least_size;
};

keys *keys_new(uint64_t memory_bytes)
{
    static _Atomic uint64_t made;
    keys *k = calloc(1, sizeof *k);
    if (k) {
        k->serial = ++made;
        k->references = 1;
        k->memory_bytes = memory_bytes;
        k->spill_fd = -1;
    }
    return k;
}

uint64_t keys_serial(const keys *k)
{
    return k->serial;
}

keys *keys_retain(keys *k)
{
    k->references++;
    return k;
}

void keys_release(keys *k)
{
    if (k && --k->references == 0) {
        io_close(&k->spill_fd);
        paged_release(k->pages);
        buffer_free(&k->starts);
        buffer_free(&k->tail);
        free(k);
    }
}

static tw_status spill(keys *k, tw_error *error)
{
    const char *folder = getenv("TMPDIR");
    folder = folder && folder[0] ? folder : P_tmpdir;
    int code = 0;
    if (k->spill_fd < 0) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s/tensorwell-XXXXXX", folder);
        k->spill_fd = mkostemp(path, O_CLOEXEC);
        code = k->spill_fd < 0 ? errno : io_unlink(AT_FDCWD, path);
    }
    code = code ? code : io_write(k->spill_fd, k->tail.data, k->tail.size, k->spilled);
    if (code != 0) {
        return fail_errno(error, code, "cannot keep the keys in %s (TMPDIR)", folder);
    }
    k->spilled += k->tail.size;
    buffer_clear(&k->tail);
    return TW_OK;
}

tw_status keys_add(keys *k, slice key, tw_error *error)
{
    if (k->count++ % GROUP_KEYS == 0) {
        if (k->tail.size >= k->memory_bytes) {
            TRY(spill(k, error));
        }
        uint64_t start = k->spilled + k->tail.size;
        buffer_append(&k->starts, &start, sizeof start);
        k->last_size = 0;
    }
    size_t shared = 0;
    while (shared < MIN(key.size, k->last_size) && key.data[shared] == k->last[shared]) {
        shared++;
    }
    buffer_put_varint(&k->tail, shared);
    buffer_put_slice(&k->tail, slice_from(key, shared));
    memcpy(k->last + shared, key.data + shared, key.size - shared);
    k->last_size = key.size;
    return k->tail.failed || k->starts.failed ? fail_memory(error) : TW_OK;
}

static bool decode(slice group, uint64_t place, char key[TW_KEY_BYTES])
{
    cursor c = {group, false};
    for (uint64_t i = 0, size = 0; i <= place; i++) {
        uint64_t shared = cursor_varint(&c);
        slice rest = cursor_slice(&c);
        if (c.failed || shared > size || (size = shared + rest.size) >= TW_KEY_BYTES) {
            return false;
        }
        memcpy(key + shared, rest.data, rest.size);
        key[size] = '\0';
    }
    return true;
}

static tw_status get_paged(const keys *k, uint64_t index, char key[TW_KEY_BYTES], tw_error *error)
{
    if (index / GROUP_KEYS >= k->places.size / sizeof(group_place)) {
        return fail_damaged_manifest(error);
    }
    const group_place *place = (const group_place *)(const void *)k->places.data;
    place += index / GROUP_KEYS;
    paged_touch(k->pages);
    TRY(paged_need(k->pages, paged_offset(k->pages, place), sizeof *place, error));
    if (place->start > k->groups.size || place->size > k->groups.size - place->start) {
        return fail_damaged_manifest(error);
    }
    slice group = {k->groups.data + place->start, place->size};
    paged_touch(k->pages);
    TRY(paged_need(k->pages, paged_offset(k->pages, group.data), group.size, error));
    bool sound = decode(group, index % GROUP_KEYS, key) && strlen(key) >= k->least_size;
    return sound ? TW_OK : fail_damaged_manifest(error);
}

tw_status keys_get(const keys *k, uint64_t index, char key[TW_KEY_BYTES], tw_error *error)
{
    if (k->pages) {
        return get_paged(k, index, key, error);
    }
    const uint64_t *start = BUFFER_ITEMS(k->starts, uint64_t) + index / GROUP_KEYS;
    if (*start >= k->spilled) {
        decode(slice_from(buffer_slice(&k->tail), *start - k->spilled), index % GROUP_KEYS, key);
        return TW_OK;
    }
    /* The last group is never spilled, so this one has a successor. */
    size_t size = start[1] - start[0];
    char *group = malloc(size);
    int code = group ? io_read_all(k->spill_fd, group, size, *start) : ENOMEM;
    if (code == 0) {
        decode((slice){group, size}, index % GROUP_KEYS, key);
    }
    free(group);
    return code ? fail_errno(error, code, "cannot read the keys back") : TW_OK;
}

/* ---- In a manifest ---- */

tw_status keys_write(const keys *k, manifest_writer *w, buffer *root, tw_error *error)
{
    uint64_t size = k->spilled + k->tail.size;
    buffer_put_varint(root, manifest_align(w));
    buffer_put_varint(root, size);
    char part[64 * KIB];
    for (uint64_t at = 0; at < k->spilled; at += sizeof part) {
        size_t taken = MIN(k->spilled - at, sizeof part);
        int code = io_read_all(k->spill_fd, part, taken, at);
        if (code != 0) {
            return fail_errno(error, code, "cannot read the keys back");
        }
        manifest_write(w, part, taken);
    }
    manifest_write(w, k->tail.data, k->tail.size);

    const uint64_t *starts = BUFFER_ITEMS(k->starts, uint64_t);
    size_t count = BUFFER_COUNT(k->starts, uint64_t);
    buffer_put_varint(root, manifest_align(w));
    buffer_put_varint(root, count);
    for (size_t i = 0; i < count; i++) {
        group_place place = {starts[i], (i + 1 < count ? starts[i + 1] : size) - starts[i]};
        manifest_write(w, &place, sizeof place);
    }
    return TW_OK;
}

void keys_take_paged(keys *k, paged *pages, cursor *root, size_t least_size)
{
    k->pages = paged_retain(pages);
    k->groups = paged_array(pages, root, 1);
    k->places = paged_array(pages, root, sizeof(group_place));
    k->least_size = least_size;
}
