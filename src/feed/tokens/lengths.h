/* Finds the length of each document of given tokens.
 *
 * Where tokens lie in place, the manifest has their sizes. Row groups must be read once. That is
 * done on all cores, by one process of a host, and the result is kept beside the manifests. */
#pragma once

#include "feed/tokens/corpus.h"

/* Sets `token_starts`. The thread's interrupter stops it. A corpus with no token is an error. */
tw_status corpus_measure(corpus *c, tw_error *error);
