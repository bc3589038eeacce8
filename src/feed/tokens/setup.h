/* Opens the sources of a loader of tokens, and all that its threads share. */
#pragma once

#include "feed/loader_kind.h"
#include "feed/tokens/job.h"

/* The feed starts as zeros, and must not move. Close it even after a failure. */
tw_status token_feed_open(token_feed *f, const loader_request *request, tw_error *error);

/* Its threads must have stopped. */
void token_feed_close(token_feed *f);
