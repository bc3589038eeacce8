#include "copy/empty_folders.h"

#include "base/numbers.h"
#include "base/text.h"

#include <inttypes.h>
#include <stdlib.h>

static uint64_t digest_of(slice path)
{
    uint64_t digest = path.size;
    for (size_t i = 0; i < path.size; i++) {
        digest = mix64(digest + (uint8_t)path.data[i]);
    }
    return digest;
}

static slice parent_of(slice path)
{
    const char *slash = path.size > 0 ? memrchr(path.data, '/', path.size) : NULL;
    return (slice){path.data, slash ? (size_t)(slash - path.data) : 0};
}

/* Such as .git and __MACOSX, which are never classes. */
static bool is_hidden(slice path)
{
    while (path.size > 0) {
        slice part = text_cut(&path, '/');
        if (slice_starts_with(part, slice_of(".")) || slice_starts_with(part, slice_of("__")) ||
            slice_is(part, "_temporary")) {
            return true;
        }
    }
    return false;
}

void empty_folders_add_file(empty_folders *e, slice path)
{
    slice parent = parent_of(path);
    if (slice_equal(parent, buffer_slice(&e->last_parent))) {
        return;
    }
    buffer_set(&e->last_parent, parent);
    for (; parent.size > 0; parent = parent_of(parent)) {
        buffer_append(&e->used, &(uint64_t){digest_of(parent)}, sizeof(uint64_t));
    }
}

void empty_folders_add_folder(empty_folders *e, slice path)
{
    if (path.size > 0 && !is_hidden(path)) {
        buffer_add(&e->folders, path);
        buffer_add_byte(&e->folders, '\0');
        empty_folders_add_file(e, path);
    }
}

static int compare_digests(const void *a, const void *b)
{
    return ORDER(*(const uint64_t *)a, *(const uint64_t *)b);
}

bool empty_folders_finish(empty_folders *e, tw_error *note)
{
    size_t used = BUFFER_COUNT(e->used, uint64_t);
    if (used > 0) {
        qsort(e->used.data, used, sizeof(uint64_t), compare_digests);
    }
    uint64_t count = 0;
    slice example = {0};
    for (slice rest = buffer_slice(&e->folders); rest.size > 0;) {
        slice folder = text_cut(&rest, '\0');
        uint64_t digest = digest_of(folder);
        if (used == 0 || !bsearch(&digest, e->used.data, used, sizeof digest, compare_digests)) {
            example = count++ == 0 ? folder : example;
        }
    }
    if (count > 0) {
        error_set(note, TW_OK,
                  "empty folders are left out, as a store has no folders (%" PRIu64
                  "%s \"%.*s\"); if they are classes, give the loader `classes`, or later "
                  "classes get other labels",
                  count, count > 1 ? ", such as" : ":", SLICE_ARG(example));
    }
    buffer_free(&e->folders);
    buffer_free(&e->used);
    buffer_free(&e->last_parent);
    return count > 0;
}
