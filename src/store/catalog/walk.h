/* Going through one area of a bucket row by row, within a transaction. Rows are copied out some at
 * a time, so the catalog may be changed on the way. */
#pragma once

#include "store/catalog/tables.h"

typedef struct row_walk {
    const object *row; /* after walk_next, the row that it is at; NULL at the end */

    /* tables_scan, unless the caller sets catalog_scan here to walk a snapshot. */
    tw_status (*scan)(catalog *c, int64_t bucket, key_range range, catalog_rows *found,
                      tw_error *error);
    catalog *catalog;
    int64_t area;
    key_range range;
    char first[ROW_KEY_MAX_BYTES + 1];
    char end[ROW_KEY_MAX_BYTES + 1];
    catalog_rows page;
    cursor rest;
    bool is_last_page;
    object decoded;
} row_walk;

/* The range is one of objects' keys, and takes in all the retired rows of those keys. Its limit
 * only says how many rows to fetch at first. */
void walk_start(row_walk *w, catalog *c, int64_t area_of_bucket, key_range range);

/* The same for the keys with a prefix, or with `exact` for one key. */
void walk_start_at(row_walk *w, catalog *c, int64_t area_of_bucket, slice prefix, bool exact);

tw_status walk_next(row_walk *w, tw_error *error);
void walk_end(row_walk *w);

/* The one whose object's key comes first, and `a` if they tie. One of them must be at a row. */
row_walk *walk_least(row_walk *a, row_walk *b);

/* All of walk_start_at, walk_next and walk_end. */
tw_status walk_visit(catalog *c, int64_t area_of_bucket, slice prefix, bool exact, object_fn *visit,
                     void *context, tw_error *error);

tw_status walk_has_rows(catalog *c, int64_t area_of_bucket, bool *any, tw_error *error);
