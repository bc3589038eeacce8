/* The origin of a selection's pages: the saved manifest if there is one, and failing that a new
 * listing. That mends a damaged page for as long as the dataset has not changed. */
#pragma once

#include "feed/formats/samples.h"
#include "feed/formats/saved_manifest.h"

typedef struct repairer {
    saved_manifest saved;
    bool may_list; /* not while it is being opened, when the caller builds a whole new one */

    /* A copy of the request. */
    samples_request request;
    tw_loader_options options;
    name_filter filter;
    const char *fields[TW_FIELDS_MAX + 2];
    buffer texts; /* that it owns, a pointer each */
    uint64_t cache_key;
} repairer;

/* Makes pages with such an origin, which they own. The caller opens their manifest. */
tw_status repairer_open(const samples_request *request, const name_filter *filter,
                        uint64_t cache_key, paged **pages, tw_error *error);

static inline repairer *repairer_of(const paged *pages)
{
    return pages->origin.context;
}
