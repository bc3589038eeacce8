#include "feed/scan/places.h"

#include <inttypes.h>
#include <stdio.h>

const file_entry *table_file(const scan_table *t, uint64_t row, const file_entry *near)
{
    if (near && near->first_row <= row && row < near[1].first_row) {
        return near;
    }
    const file_entry *e = t->files;
    for (uint64_t count = t->file_count; count > 1; count -= count / 2) {
        e += e[count / 2].first_row <= row ? count / 2 : 0;
    }
    return e;
}

uint64_t table_group(const scan_table *t, uint64_t row)
{
    uint64_t first = 0;
    for (uint64_t count = t->group_count; count > 1; count -= count / 2) {
        first += t->group_starts[first + count / 2] <= row ? count / 2 : 0;
    }
    return first;
}

tw_status table_describe_group(scan_table *t, uint64_t number, group_request *request,
                               tw_error *error)
{
    const char *body = t->manifest.body;
    group_entry e;
    uint64_t at =
        (uint64_t)((const char *)(t->group_starts + t->group_count + 1) - body) + number * sizeof e;
    TRY(table_need(t, at, sizeof e, error));
    memcpy(&e, body + at, sizeof e);
    TRY(table_need(t, e.notes, e.notes_size, error));
    request->group = e.group;
    request->group.rows = t->group_starts[number + 1] - t->group_starts[number];
    request->notes = (slice){body + e.notes, e.notes_size};
    return TW_OK;
}

tw_status table_prepare(scan_table *t, const uint64_t *numbers, size_t count, tw_error *error)
{
    buffer missing = {0};
    const file_entry *e = NULL;
    for (size_t i = 0; t->has_cells && i < count; i++) {
        e = table_file(t, numbers[i], e);
        const char *cells = (const char *)table_cells(t, e, numbers[i]);
        __builtin_prefetch(cells);
        manifest_want(&t->manifest, (uint64_t)(cells - t->manifest.body),
                      (uint64_t)table_layout(t, e)[0] * sizeof(cell), &missing);
    }
    return table_fetch(t, &missing, error);
}

static tw_status read_key(scan_table *t, const file_entry *e, uint64_t row, char key[TW_KEY_BYTES],
                          tw_error *error)
{
    uint64_t ends[2];
    uint64_t at = e->keys + (row - e->first_row) * sizeof *ends;
    TRY(table_need(t, at, sizeof ends, error));
    memcpy(ends, t->manifest.body + at, sizeof ends);
    at = e->keys + (e[1].first_row - e->first_row + 1) * sizeof *ends + ends[0];
    uint64_t size = MIN(ends[1] - ends[0], TW_KEY_BYTES - 1);
    TRY(table_need(t, at, size, error));
    *(char *)mempcpy(key, t->manifest.body + at, size) = '\0';
    return TW_OK;
}

tw_status table_key(scan_table *t, uint64_t row, char key[TW_KEY_BYTES], tw_error *error)
{
    const file_entry *e = table_file(t, row, NULL);
    if (t->has_cells && e->keys) {
        return read_key(t, e, row, key, error);
    }
    TRY(keys_get(t->dataset->keys, e->object, key, error));
    size_t size = strlen(key);
    if (!t->format->is_one_per_file) {
        snprintf(key + size, TW_KEY_BYTES - size, "#%" PRIu64, row - e->first_row);
    }
    return TW_OK;
}

tw_status table_blame(scan_table *t, uint64_t row, tw_status status, tw_error *error)
{
    if (status == TW_OK) {
        return TW_OK;
    }
    const file_entry *e = table_file(t, row, NULL);
    char key[TW_KEY_BYTES];
    if (t->has_cells && e->keys && read_key(t, e, row, key, NULL) == TW_OK) {
        error_prefix(error, "row %" PRIu64 " (%s)", row - e->first_row, key);
    } else if (!t->format->is_one_per_file) {
        error_prefix(error, "row %" PRIu64, row - e->first_row);
    }
    return dataset_blame(t->dataset, e->object, status, error);
}
