/* Asking a server what a dataset holds, and keeping the answer. */
#pragma once

#include "s3/protocol/checksum.h"
#include "source/kind.h"
#include "source/remote_kind.h"

typedef struct remote_listing {
    keys *entries; /* "KEY\nETAG\nSIZE" for each object; a location's `crc` is its number here */
    checksum identity;   /* of the place and the entries */
    bool lacks_versions; /* of some object, whose changes a cache would then hide */
} remote_listing;

/* The result points into `text`. */
tw_status remote_listing_get(const remote_listing *r, uint64_t number, char text[TW_KEY_BYTES],
                             s3_object *o, tw_error *error);

/* Adds the samples to `d`, from the server or from the request's saved listing. */
tw_status remote_listing_make(remote_listing *r, const remote_kind *kind, const remote_access *a,
                              dataset *d, const dataset_request *request, tw_error *error);

/* For dataset_ops.write_manifest. */
tw_status remote_listing_write(const remote_listing *r, const dataset *d, manifest_writer *w,
                               buffer *root, tw_error *error);

/* In place of remote_listing_make. TW_CHANGED if the manifest is of another server, or if its first
 * or its last object is no longer as it was listed. */
tw_status remote_listing_read(remote_listing *r, const remote_kind *kind, const remote_access *a,
                              const dataset *d, cursor *root, tw_error *error);

tw_status remote_listing_save(const remote_listing *r, const dataset *d, buffer *saved,
                              tw_error *error);

/* What `dataset.pinned` was when a listing was saved. */
slice remote_listing_pinned(slice saved);
