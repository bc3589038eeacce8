/* Asking S3 what it holds. */
#pragma once

#include "s3/client/fetch.h"

/* A long listing can keep this many connections busy. */
#define S3_LISTING_CONNECTIONS 16

/* `is_folder` marks a common prefix, or a bucket. */
typedef tw_status s3_visit_fn(void *context, const s3_object *o, bool is_folder, tw_error *error);

/* Visits the keys that start with a prefix, in the server's order; `by_folder`, only one level.
 * A client that has no bucket lists the buckets. */
tw_status s3_list(s3_session *s, slice prefix, bool by_folder, s3_visit_fn *visit, void *context,
                  tw_error *error);

/* Objects to look for by their keys. */
typedef struct s3_search {
    const slice *keys;
    size_t count;
    s3_visit_fn *visit;
    void *context;
    const slice *failed; /* set if a failure is one key's */
} s3_search;

/* Visits each, in any order, with no need for the right to list. One that is missing is an error.
 */
tw_status s3_find(s3_session *s, s3_search *search, tw_error *error);
