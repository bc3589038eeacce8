/* Asking for the next page of a range of keys, and reading the answer. */
#pragma once

#include "s3/client/fetch.h"

#define LISTED_KEY_BYTES 1024
#define LISTED_ETAG_BYTES 256
#define LISTED_OBJECT_BYTES (MIB * GIB)

/* Starts as zeros, but for `after`. */
typedef struct page_walk {
    buffer after; /* the key to start after */
    buffer token; /* or the server's mark for that */
    buffer found; /* entries for page_walk_take, which each page adds to */
    bool ended;

    /* Once it has a page. */
    buffer first;
    buffer last;
    size_t shared_size; /* of what the first and the last key of its latest long page start with */
} page_walk;

typedef struct page_request {
    slice prefix;
    bool by_folder;
    bool one_key;
} page_request;

void page_walk_prepare(const page_walk *w, page_request request, s3_call *c);
tw_status page_walk_finish(page_walk *w, const s3_call *c, tw_error *error);
void page_walk_free(page_walk *w);

/* False at the end. The object points into the entries. */
bool page_walk_take(cursor *entries, s3_object *o, bool *is_folder);

static inline size_t shared_start_size(slice a, slice b)
{
    size_t size = 0;
    while (size < MIN(a.size, b.size) && a.data[size] == b.data[size]) {
        size++;
    }
    return size;
}
