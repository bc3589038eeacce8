/* What the body of a manifest holds. Its rows are numbered through all files, in key order.
 *
 *     for each addressable file   its cells, row after row; then where each key ends, and the keys
 *     for each other file         the notes of its row groups
 *     the files                   a file_entry each, and one more for the end
 *     the row groups              the row at which each starts, and the end; then a group_entry
 * each the root                    everything else, as below
 *
 * A *layout* is one file's own schema, which says which field each cell of a row is. */
#pragma once

#include "feed/readers/index.h"

typedef struct file_entry {
    uint64_t first_row;
    uint64_t cells; /* these two are places in the body; `keys` is 0 if the rows have none */
    uint64_t keys;
    uint32_t object;
    uint32_t layout;
} file_entry;

typedef struct manifest_root {
    struct {
        uint64_t stamp;
        uint64_t request; /* a digest of the address and the glob that `listing` is for */
        uint64_t has_cells;
        uint64_t file_count;
        uint64_t files;
        uint64_t group_count;
        uint64_t groups;
    } numbers;

    slice schema;   /* of all the files together */
    slice bytes;    /* a uint64_t for each of its fields */
    slice troubles; /* for each: how files disagree on its type, and a file that lacks it */
    slice layouts;  /* each after its length */
    slice warning;
    slice listing;
} manifest_root;

static inline void root_encode(const manifest_root *r, buffer *text)
{
    buffer_append(text, &r->numbers, sizeof r->numbers);
    const slice parts[] = {r->schema, r->bytes, r->troubles, r->layouts, r->warning, r->listing};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        buffer_put_slice(text, parts[i]);
    }
}

static inline bool root_decode(slice text, manifest_root *r)
{
    cursor c = {text};
    cursor_copy(&c, &r->numbers, sizeof r->numbers);
    slice *parts[] = {&r->schema, &r->bytes, &r->troubles, &r->layouts, &r->warning, &r->listing};
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i] = cursor_slice(&c);
    }
    return !c.failed;
}
