#include "feed/readers/index.h"

#include <inttypes.h>

#define FILE_ROWS_MAX ((uint64_t)1 << 40)

static tw_status set_cell(file_index *x, unsigned field_number, cell value, tw_error *error)
{
    while (BUFFER_COUNT(x->cells, buffer) <= field_number && !x->cells.failed) {
        buffer_append(&x->cells, &(buffer){0}, sizeof(buffer));
    }
    if (x->cells.failed) {
        return fail_memory(error);
    }
    buffer *cells = &BUFFER_ITEMS(x->cells, buffer)[field_number];
    cells->size = MIN(cells->size, x->rows * sizeof value);
    while (BUFFER_COUNT(*cells, cell) < x->rows && !cells->failed) {
        buffer_append(cells, &(cell){0, CELL_ABSENT}, sizeof value);
    }
    buffer_append(cells, &value, sizeof value);
    schema_field(&x->schema, field_number)->bytes += value.size;
    return cells->failed ? fail_memory(error) : TW_OK;
}

tw_status index_add_cell(file_index *x, unsigned field_number, uint64_t offset, uint64_t size,
                         tw_error *error)
{
    if (size >= CELL_ABSENT) {
        return fail(error, TW_INVALID,
                    "sample %" PRIu64 " has a field of %" PRIu64 " bytes, and the limit is 4 GiB",
                    x->rows, size);
    }
    return set_cell(x, field_number, (cell){offset, (uint32_t)size}, error);
}

tw_status index_add_number(file_index *x, unsigned field_number, int64_t number, tw_error *error)
{
    return set_cell(x, field_number, (cell){(uint64_t)number, sizeof number}, error);
}

tw_status index_end_row(file_index *x, slice key, tw_error *error)
{
    x->rows++;
    if (key.size > 0 || x->key_ends.size > 0) {
        buffer_append(&x->keys, key.data, MIN(key.size, TW_KEY_BYTES - 1));
        while (BUFFER_COUNT(x->key_ends, uint64_t) < x->rows && !x->key_ends.failed) {
            uint64_t end = BUFFER_COUNT(x->key_ends, uint64_t) + 1 < x->rows ? 0 : x->keys.size;
            buffer_append(&x->key_ends, &end, sizeof end);
        }
    }
    return x->keys.failed || x->key_ends.failed ? fail_memory(error) : TW_OK;
}

tw_status index_add_group(file_index *x, tw_row_group group, slice group_notes, tw_error *error)
{
    if (group.rows > FILE_ROWS_MAX - x->rows) {
        return fail(error, TW_CORRUPT, "the file claims over %" PRIu64 " rows", FILE_ROWS_MAX);
    }
    if (group.rows > 0) {
        x->rows += group.rows;
        group_entry e = {group, x->notes.size, group_notes.size};
        buffer_append(&x->groups, &e, sizeof e);
        buffer_add(&x->notes, group_notes);
    }
    return x->groups.failed || x->notes.failed ? fail_memory(error) : TW_OK;
}

const buffer *index_cells(const file_index *x, unsigned field_number)
{
    static const buffer none;
    bool has_any = field_number < BUFFER_COUNT(x->cells, buffer);
    return has_any ? &BUFFER_ITEMS(x->cells, buffer)[field_number] : &none;
}

void index_free(file_index *x)
{
    for (size_t i = 0; i < BUFFER_COUNT(x->cells, buffer); i++) {
        buffer_free(&BUFFER_ITEMS(x->cells, buffer)[i]);
    }
    schema_free(&x->schema);
    buffer_free(&x->groups);
    buffer_free(&x->notes);
    buffer_free(&x->cells);
    buffer_free(&x->keys);
    buffer_free(&x->key_ends);
    buffer_free(&x->warning);
    *x = (file_index){0};
}
