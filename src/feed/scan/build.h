/* Builds a manifest: many threads index a file each. The same files always give the same bytes. */
#pragma once

#include "feed/scan/listing.h"

/* Writes it to an empty file. The calling thread reports progress, and watches its interrupter. */
tw_status build_manifest(const scan_listing *l, const tw_source_options *options, uint64_t request,
                         int fd, tw_error *error);
