/* Frees the dead bytes of segments in place, for a disk that has no room for a copy. */
#pragma once

#include "store/store.h"

/* Punches holes where no row points. `ids` is an ascending array of uint32_t, of segments that no
 * writer holds. A server reads without pins, so this does nothing, and `*done` is false, while
 * anybody else has the store open. Adds to `*freed_bytes`. */
tw_status punch_segments(tw_store *store, const buffer *ids, task *t, bool *done,
                         uint64_t *freed_bytes, tw_error *error);
