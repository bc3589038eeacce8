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

/* Visits one object, with no need for the right to list. */
tw_status s3_find(s3_session *s, slice key, s3_visit_fn *visit, void *context, tw_error *error);
