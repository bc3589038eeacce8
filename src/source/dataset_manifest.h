/* A dataset's listing in a manifest. Opening it reads only the root, and the table of locations
 * stays in the file, which the processes of a host map together.
 *
 * A manifest holds the dataset's *stamp*, and its source compares that at each opening. The store
 * pins its segments first, so the same stamp means the same keys, with their bytes in place. */
#pragma once

#include "source/dataset.h"

/* The dataset has a stamp. */
tw_status dataset_write_manifest(const dataset *d, manifest_writer *w, buffer *root,
                                 tw_error *error);

/* Takes the dataset's part off the root. Of the request it uses the address and how to reach that.
 * TW_CHANGED if the manifest is out of date. */
tw_status dataset_open_manifest(const dataset_request *request, paged *pages, cursor *root,
                                dataset **opened, tw_error *error);

/* If a dataset comes from a manifest, one of these must come before a look at a location. */
tw_status dataset_need(const dataset *d, const uint64_t *objects, size_t count, tw_error *error);
tw_status dataset_need_all(const dataset *d, tw_error *error);

/* Copies a table of at most `most_bytes` out of the manifest, to huge pages. */
tw_status dataset_copy_table(dataset *d, uint64_t most_bytes, tw_error *error);
