#include "store/catalog/walk.h"

#define FIRST_ROWS 4
#define MOST_ROWS 1024

/* KEY and a zero byte is the bound just past KEY. The suffixes of its retired rows lie past that.
 */
static slice copy_bound(slice bound, char to[ROW_KEY_MAX_BYTES + 1])
{
    size_t size = MIN(bound.size, ROW_KEY_MAX_BYTES + 1);
    if (size > 0) {
        memcpy(to, bound.data, size);
        to[size - 1] = (char)(to[size - 1] == '\0' ? '\1' : to[size - 1]);
    }
    return (slice){to, size};
}

void walk_start(row_walk *w, catalog *c, int64_t area_of_bucket, key_range range)
{
    w->row = NULL;
    w->scan = tables_scan;
    w->catalog = c;
    w->area = area_of_bucket;
    w->range = (key_range){copy_bound(range.first, w->first), copy_bound(range.end, w->end),
                           MAX(MIN(range.limit, MOST_ROWS - 1) + 1, 1)};
    w->page = (catalog_rows){0};
    w->rest = (cursor){0};
    w->is_last_page = false;
}

void walk_start_at(row_walk *w, catalog *c, int64_t area_of_bucket, slice prefix, bool exact)
{
    char end[ROW_KEY_MAX_BYTES + 1];
    walk_start(w, c, area_of_bucket, key_range_of(prefix, exact, FIRST_ROWS, end));
}

tw_status walk_next(row_walk *w, tw_error *error)
{
    w->row = NULL;
    if (w->rest.rest.size == 0 && !w->is_last_page) {
        TRY(w->scan(w->catalog, w->area, w->range, &w->page, error));
        w->rest = (cursor){buffer_slice(&w->page.data), false};
        w->is_last_page = w->page.count < w->range.limit;
        if (!w->is_last_page) {
            w->range.first = key_range_of(rows_last_key(&w->page), true, 0, w->first).end;
            w->range.limit = MIN(4 * w->range.limit, MOST_ROWS);
        }
    }
    if (w->rest.rest.size > 0) {
        TRY(rows_next(&w->rest, &w->decoded, error));
        w->row = &w->decoded;
    }
    return TW_OK;
}

void walk_end(row_walk *w)
{
    buffer_free(&w->page.data);
}

row_walk *walk_least(row_walk *a, row_walk *b)
{
    if (!a->row || !b->row) {
        return a->row ? a : b;
    }
    int order = slice_compare(key_without_suffix(a->row->key), key_without_suffix(b->row->key));
    return order <= 0 ? a : b;
}

tw_status walk_visit(catalog *c, int64_t area_of_bucket, slice prefix, bool exact, object_fn *visit,
                     void *context, tw_error *error)
{
    row_walk w;
    walk_start_at(&w, c, area_of_bucket, prefix, exact);
    tw_status status = walk_next(&w, error);
    while (status == TW_OK && w.row) {
        status = visit(context, w.row, error);
        if (status == TW_OK) {
            status = walk_next(&w, error);
        }
    }
    walk_end(&w);
    return status;
}

tw_status walk_has_rows(catalog *c, int64_t area_of_bucket, bool *any, tw_error *error)
{
    catalog_rows found = {0};
    key_range all = key_range_of(slice_of(""), false, 1, &(char){0});
    tw_status status = tables_scan(c, area_of_bucket, all, &found, error);
    *any = found.count > 0;
    buffer_free(&found.data);
    return status;
}
