/* A dataset on a server. Each object is a file of the dataset, pinned to the version that was
 * listed. The listing, its order, its saved form and the cache are the same for all servers. A
 * remote_kind says how one kind of server is asked. */
#pragma once

#include "source/kind.h"
#include "source/remote_kind.h"

/* `find` and `fetch` for the kinds that leave them to their client. */
tw_status remote_find_by_session(const remote_access *a, s3_search *search, tw_error *error);
tw_status remote_fetch_by_session(const remote_access *a, s3_fetch *f, tw_error *error);

/* For source_ops.open. */
tw_status remote_open(const remote_kind *kind, dataset *d, const dataset_request *request,
                      tw_error *error);

/* For source_ops.reopen. Without a root, it is remote_open. */
tw_status remote_reopen(const remote_kind *kind, dataset *d, const dataset_request *request,
                        cursor *root, tw_error *error);

remote_place *remote_place_of(const dataset *d);

/* Opens the link's session if need be. */
tw_status remote_session(const dataset *d, source_link *given, s3_session **session,
                         tw_error *error);

/* The result points into `text`. */
tw_status remote_describe(const dataset *d, uint64_t sample, char text[TW_KEY_BYTES], s3_object *o,
                          tw_error *error);

/* Runs `use` at the place that an address names, with no dataset. */
typedef tw_status remote_use_fn(const remote_access *a, void *context, tw_error *error);

tw_status remote_visit(const remote_kind *kind, const dataset_request *request, remote_use_fn *use,
                       void *context, tw_error *error);

/* For source_ops.list. The address names a folder, or one object. `prefix` is the source's. */
tw_status remote_list(const remote_kind *kind, const char *prefix, source_context *c,
                      const char *address, source_listing *l, tw_error *error);
