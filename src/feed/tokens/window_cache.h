/* Keeps the blocks of a corpus's two latest windows in host memory, for documents that cannot be
 * read one by one.
 *
 * One thread at a time holds windows and takes parts, and neither waits. The cache's own threads
 * load the blocks, each chain's in their order and with one reader, which so keeps its place in a
 * compressed file. A part keeps its block alive after the cache has let go of it. */
#pragma once

#include "base/threads.h"
#include "feed/tokens/documents.h"

typedef struct window_cache window_cache;

/* Loads give up while `*cancelled`. */
tw_status window_cache_open(corpus *c, atomic_bool *cancelled, window_cache **opened,
                            tw_error *error);
void window_cache_close(window_cache *w);

/* Lets go of all blocks, once `*cancelled` has stopped the loads. */
void window_cache_clear(window_cache *w);

/* Starts loading a window's blocks, unless it has them, and lets go of the oldest window. */
tw_status window_cache_hold(window_cache *w, passes *p, pass_window window, tw_error *error);

/* Sets the part's holder, if its document's block is held. */
bool window_cache_take(const window_cache *w, document_part *doc);

/* Waits until the parts' blocks are loaded. Any thread may call it. */
tw_status window_cache_wait(window_cache *w, const document_part *parts, size_t count,
                            tw_error *error);

int64_t window_cache_cpu_ns(const window_cache *w);
