/* What the listings of objects and of uploads share. */
#pragma once

#include "server/http/request.h"

#define PAGE_MAX_ENTRIES 1000

typedef struct listing {
    slice prefix;
    slice delimiter;
    uint64_t asked;    /* the most entries */
    uint64_t most;     /* within our own limit */
    size_t most_bytes; /* a page ends early rather than take more memory */
    bool encodes;
} listing;

/* `limit` is the name of the parameter that limits the entries. */
s3_code listing_begin(request *r, const char *limit, listing *l);

/* An element whose text is a key, or part of one. */
void listing_name(const listing *l, buffer *out, const char *element, slice key);

/* The common prefix that a key with the listing's prefix falls under. Its size is 0 if none. */
slice listing_group(const listing *l, slice key);
void listing_add_group(const listing *l, buffer *out, slice group);

/* Adds the elements that repeat the request. */
void listing_describe(const listing *l, buffer *out, const char *limit_element);
