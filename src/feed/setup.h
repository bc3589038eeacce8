/* Opens a feed: reads its options, finds its samples, and shares out its memory budget. */
#pragma once

#include "feed/prefetch.h"

/* Both start as zeros, and are closed even after a failure. */
tw_status feed_open(feed *f, prefetcher *p, const char *address, const tw_loader_options *given,
                    tw_error *error);
void feed_close(feed *f, prefetcher *p);

tw_status feed_check_rank(uint32_t rank, uint32_t world_size, tw_error *error);
