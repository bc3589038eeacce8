#include "copy/inventory.h"

#include <stdlib.h>

typedef struct row {
    size_t text_at; /* of its name, and then its ETag */
    uint64_t size;
    uint64_t origin;
    uint16_t name_size;
    uint16_t etag_size;
    bool is_at_source;
} row;

static listed entry_of(const inventory *v, const row *r)
{
    const char *text = v->texts.data + r->text_at;
    return (listed){{text, r->name_size}, {text + r->name_size, r->etag_size}, r->size, r->origin};
}

static tw_status add_row(void *context, const listed *e, tw_error *error)
{
    inventory *v = context;
    if (e->name.size >= TW_KEY_BYTES) {
        return fail(error, TW_IO, "a listed name is longer than %d bytes", TW_KEY_BYTES - 1);
    }
    row r = {v->texts.size, e->size, e->origin, (uint16_t)e->name.size,
             (uint16_t)MIN(e->etag.size, ITEM_ETAG_BYTES)};
    buffer_add(&v->texts, e->name);
    buffer_append(&v->texts, e->etag.data, r.etag_size);
    buffer_append(&v->rows, &r, sizeof r);
    return v->texts.failed || v->rows.failed ? fail_memory(error) : TW_OK;
}

static int compare_rows(const void *a, const void *b, void *v)
{
    return slice_compare(entry_of(v, a).name, entry_of(v, b).name);
}

tw_status inventory_take(inventory *v, place *p, tw_error *error)
{
    TRY(p->ops->list(p, add_row, v, error));
    if (v->rows.size > 0) {
        qsort_r(v->rows.data, inventory_count(v), sizeof(row), compare_rows, v);
    }
    return TW_OK;
}

bool inventory_find(inventory *v, slice name, listed *found)
{
    row *rows = BUFFER_ITEMS(v->rows, row);
    size_t low = 0;
    for (size_t high = inventory_count(v); low < high;) {
        size_t middle = low + (high - low) / 2;
        if (slice_compare(entry_of(v, &rows[middle]).name, name) < 0) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    /* A server may list a key twice, and neither row may count as extra. */
    size_t end = low;
    for (; end < inventory_count(v) && slice_equal(entry_of(v, &rows[end]).name, name); end++) {
        rows[end].is_at_source = true;
        *found = entry_of(v, &rows[end]);
    }
    return end > low;
}

size_t inventory_count(const inventory *v)
{
    return BUFFER_COUNT(v->rows, row);
}

bool inventory_get_extra(const inventory *v, size_t index, listed *extra)
{
    const row *r = &BUFFER_ITEMS(v->rows, row)[index];
    *extra = entry_of(v, r);
    return !r->is_at_source;
}

void inventory_free(inventory *v)
{
    buffer_free(&v->texts);
    buffer_free(&v->rows);
}
