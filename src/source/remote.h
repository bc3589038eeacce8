/* An S3 bucket as a source. Each object is a file of the dataset, pinned to its listed ETag. */
#pragma once

#include "s3/client/fetch.h"
#include "source/dataset.h"

tw_status remote_list(dataset *d, const dataset_request *request, tw_error *error);

/* What follows does nothing for a dataset that is not remote. */

s3_client *remote_client(const dataset *d);
bool remote_has_cache(const dataset *d);

/* Keeps what is fetched from now on in a folder. NULL means $TENSORWELL_CACHE_DIR, if it is set.
 * `pieces` is how many distinct ranges will be read. */
tw_status remote_use_cache(dataset *d, const char *folder, uint64_t limit_bytes, uint64_t pieces,
                           tw_error *error);

/* Appends the listing, for another process's dataset_request. */
tw_status remote_save_listing(const dataset *d, buffer *listing, tw_error *error);

/* The rest is for a remote dataset only. */

tw_status remote_session(const dataset *d, source_link *given, s3_session **session,
                         tw_error *error);

/* The result points into `text`. */
tw_status remote_describe(const dataset *d, uint64_t sample, char text[TW_KEY_BYTES], s3_object *o,
                          tw_error *error);
