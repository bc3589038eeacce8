/* Opens a feed: finds its samples, and shares out its memory budget. */
#pragma once

#include "feed/loader_kind.h"
#include "feed/prefetch.h"

/* Both start as zeros, and are closed even after a failure. */
tw_status feed_open(feed *f, prefetcher *p, const loader_request *request, tw_error *error);
void feed_close(feed *f, prefetcher *p);
