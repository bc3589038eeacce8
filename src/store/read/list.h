/* Going through the catalog. */
#pragma once

#include "store/store.h"

/* Visits one key, or all that start with a prefix, in one transaction. `visit` must be quick: a
 * long transaction makes the WAL grow. */
tw_status list_at_once(tw_store *store, url prefix, bool exact, object_fn *visit, void *context,
                       tw_error *error);

/* A number that stands for the rows in a folder, whose name is empty or ends in '/'. While it stays
 * the same, so do their keys and where their bytes lie. 0 if the catalog cannot tell. */
tw_status list_stamp(tw_store *store, url folder, uint64_t *stamp, tw_error *error);

/* Some objects of one bucket, in key order, copied out of the catalog. */
typedef struct page {
    slice bucket;
    const object *objects;
    size_t count;
    slice skip; /* `visit` may set this: the next page starts past the keys with this prefix */
} page;

typedef tw_status page_fn(void *context, page *p, tw_error *error);

/* Visits the keys with a prefix a page at a time, with no transaction open during a visit. */
tw_status list_pages(tw_store *store, url prefix, page_fn *visit, void *context, tw_error *error);

/* The same, but a missing bucket counts as an empty one. */
tw_status list_pages_if_any(tw_store *store, url prefix, page_fn *visit, void *context,
                            tw_error *error);

/* The same, over every row that may have bytes: each bucket's objects, and then the areas with its
 * past rows and its versions. */
tw_status list_all_pages(tw_store *store, page_fn *visit, void *context, tw_error *error);
