/* Asking a server what a dataset holds, and keeping the answer. */
#pragma once

#include "s3/protocol/checksum.h"
#include "source/kind.h"
#include "source/remote_kind.h"

typedef struct remote_listing {
    keys *entries; /* "KEY\nETAG\nSIZE" for each object; a location's `crc` is its number here */
    hasher identity;
    bool lacks_versions; /* of some object, whose changes a cache would then hide */
} remote_listing;

/* The result points into `text`. */
tw_status remote_listing_get(const remote_listing *r, uint64_t number, char text[TW_KEY_BYTES],
                             s3_object *o, tw_error *error);

/* Adds the samples to `d`, from the server or from the request's saved listing. */
tw_status remote_listing_make(remote_listing *r, const remote_kind *kind, const remote_access *a,
                              dataset *d, const dataset_request *request, tw_error *error);

tw_status remote_listing_save(const remote_listing *r, const dataset *d, buffer *saved,
                              tw_error *error);

/* What `dataset.pinned` was when a listing was saved. */
slice remote_listing_pinned(slice saved);
